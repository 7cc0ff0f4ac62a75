"""A line, rate, limit, pause or breaker that holds jobs back, as one row of a list."""

from dataclasses import dataclass
from datetime import datetime

from queueops.display import flow, flow_values, pauses
from queueops.models import Job
from queueops.queries.flow.holds import HeldJobs
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import GateName
from queueops.rules.pauses import Scope
from queueops.rules.states import STOPPED


@dataclass(frozen=True)
class Row:
    hold: HeldJobs
    kind: str
    name: str
    value: str  # masked
    why: str
    job_id: int  # the head of a line, or else the job that has been held for longest
    stopped_as: str = ""  # the state of a head that needs a person


def row(hold: HeldJobs, snapshot: Snapshot) -> Row:
    if hold.head:
        return _of_line(hold, snapshot.now)
    job = hold.oldest
    rate, limit = job.flow.rate if job.flow else None, job.limit
    stalled = f" Queue {job.queue} is paused." if job.queue in snapshot.pauses else ""
    if not stalled and not snapshot.serving(job.queue):
        stalled = f" No live worker serves {job.queue}."
    if rate and hold.gate == GateName.RATE:
        why = f"At most {flow.speed(rate)} may start.{stalled}"
        return Row(hold, "rate", rate.name, _value(rate.value, job), why, job.id)
    if limit and hold.gate == GateName.LIMIT:
        value = _value(flow_values.of_limit(job), job)
        return Row(
            hold, "limit", flow_values.limit_name(job), value, f"At most {limit.size} may run at once.{stalled}", job.id
        )
    if hold.gate == GateName.PAUSE:
        scope, _, name = hold.key.partition(":")
        holder = snapshot.job_pauses.get(hold.key) or snapshot.breakers.get(hold.key)
        why = pauses.account(holder, snapshot.now) if holder else "It is over, and they are being let through."
        return Row(
            hold, "breaker" if scope == Scope.BREAKER else "pause", f"The {scope} {name}", "", why + stalled, job.id
        )
    if hold.gate == GateName.KEYS:
        why = f"A worker has yet to work out their ordered_by or rate_by values.{stalled}"
        return Row(hold, "pending", "Jobs whose line or rate is not known yet", "", why, job.id)
    return Row(hold, "other", job.task, "", f"Held under {_value(hold.key, job)}.{stalled}", job.id)


def _value(value: str | None, *jobs: Job) -> str:
    return "" if value is None else flow_values.short(value, *jobs)


def _of_line(hold: HeldJobs, now: datetime) -> Row:
    assert hold.head
    head = hold.head.job
    # The two jobs may have come by the one value in different ways, and either may know it for a secret.
    value = _value(flow_values.of_line(head), head, hold.oldest)
    why = f"Behind job {head.id}, {flow.head_is(hold.head, now)}."
    why += " Requeue or cancel that job to let the line go on." * (head.state in STOPPED)
    return Row(
        hold, "line", flow_values.line_name(head), value, why, head.id, head.state if head.state in STOPPED else ""
    )
