"""Whether a job that is between two chunks should give up its slot."""

from queueops.fields import SECOND
from queueops.models import Worker
from queueops.rules import pauses, served_queues
from queueops.rules.flow import Flow, decode
from queueops.store import db
from queueops.store.flow.pauses import pauses_in_force
from queueops.store.records import Claim, Survey
from queueops.store.vendors.base import QUEUE_ORDER, Vendor

_LONG_ENOUGH = SECOND // 2  # A due job that has waited so long has found no free slot.


def reason(claim: Claim, *, had_its_turn: bool) -> str:
    """A sentence for the timeline. It is empty if the job should go on."""
    with db.read() as tx:
        survey = tx.survey(claim.worker)
        found = tx.fetch(f"SELECT tenant, flow_json FROM {tx.jobs('')} WHERE id = %s", [claim.job_id])
        if not found:
            return ""
        [(tenant, flow_json)] = found
        if not survey.registered:
            return "Its worker is shutting down."
        if claim.queue in survey.paused:
            return "Its queue is paused."
        if survey.last_pause is not None and pauses_in_force(tx, pauses.pause_keys(claim.task, tenant)):
            return "Its task or its tenant is paused."
        # A yield would let another job in under max_running, and would count against a rate.
        flow = decode(flow_json) if flow_json else Flow()
        if had_its_turn and not (flow.limit or flow.rate) and _others_wait(tx, claim, survey):
            return "Other jobs were waiting for a slot."
    return ""


def _others_wait(tx: Vendor, claim: Claim, survey: Survey) -> bool:
    since = tx.now - _LONG_ENOUGH
    # Only a worker with a free slot makes scheduled jobs ready.
    if survey.next_due is not None and survey.next_due <= since:
        return True
    its_workers_queues = db.rows(Worker).filter(id=claim.worker).values_list("queues", flat=True).first()
    for queue in served_queues.among(its_workers_queues or (), survey.queues):
        sql = f"SELECT priority, changed_at FROM {tx.jobs('ready')} WHERE state = 'ready' AND queue = %s {QUEUE_ORDER}"
        for priority, ready_since in tx.fetch(f"{sql} LIMIT 1", [queue]):
            would_go_first = queue != claim.queue or priority >= claim.priority
            if would_go_first and ready_since <= since:
                return True
    return False
