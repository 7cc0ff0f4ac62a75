"""A bulk action in words."""

from typing import NamedTuple

from queueops.display.words import counted
from queueops.models import BulkAction, BulkStatus, Event, Job
from queueops.rules.states import Kind
from queueops.store import db
from queueops.store.batches.families import Count
from queueops.store.operator.orders import and_others

_VERBS = {"requeue": "Requeue", "cancel": "Cancel", "complete": "Complete", "run_now": "Run"}
_DONE = {"requeue": "requeued", "cancel": "cancelled", "complete": "marked completed", "run_now": "made due now"}
_FAILURES = (Kind.FAILED, Kind.DEAD, Kind.QUARANTINED)


class Verdict(NamedTuple):
    text: str
    tone: str


def verb(action: str, discards: bool) -> str:
    return "Discard" if discards else _VERBS[action]


def outcome(bulk: BulkAction) -> str:
    """Such as "1,600 jobs requeued"."""
    done = "discarded" if bulk.discards else _DONE[bulk.action]
    if bulk.action == "run_now" and bulk.minutes and bulk.trial is None:
        done = "brought forward"
    said = f"{counted(bulk.changed - bulk.asked_to_stop, 'job')} {done}"
    if bulk.asked_to_stop:
        said += f", {bulk.asked_to_stop:,} asked to stop"
    return said + and_others(bulk.action, Count(*bulk.others or ()))


def trial(bulk: BulkAction) -> Verdict | None:
    """How the jobs did, if the action has stopped after a trial that runs them."""
    if bulk.status != BulkStatus.STOPPED or bulk.changed != bulk.trial or bulk.action not in ("requeue", "run_now"):
        return None
    endings = db.rows(Event).filter(job_id__in=bulk.examples, at__gte=bulk.at, kind__in=[*_FAILURES, Kind.COMPLETED])
    # Only each job's first ending is the trial's. What became of it later does not change the record.
    firsts = list(dict(endings.order_by("-id").values_list("job_id", "kind")).values())
    completed = firsts.count(Kind.COMPLETED)
    failed, tried = len(firsts) - completed, bulk.changed
    if len(firsts) < tried and db.rows(Job).filter(id__in=bulk.examples).count() < tried:
        return Verdict("Some of the trial's jobs are no longer stored, so how it went cannot be told.", "neutral")
    if failed == tried:
        return Verdict(f"All {tried} failed again. Mend the cause before you go on.", "bad")
    if failed:
        return Verdict(f"{failed} of the {tried} failed again, and {completed} completed.", "bad")
    if completed == tried:
        return Verdict(f"All {tried} completed.", "good")
    return Verdict(f"{completed} of the {tried} completed so far. See how they do before you go on.", "neutral")
