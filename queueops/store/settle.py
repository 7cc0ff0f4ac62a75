"""Record how attempts ended."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Q, QuerySet

from queueops.fields import SECOND
from queueops.models import Cause, Event, Job, Step
from queueops.rules.causes import Signature
from queueops.rules.endings import Decision, Ending, Facts, Outcome, decide
from queueops.rules.states import STOPPED, Kind, Reason, State
from queueops.rules.text import ERROR_LIMIT, NOTE_LIMIT, storable
from queueops.store import db
from queueops.store.records import Claim, Report, Settled
from queueops.store.vendors.base import Vendor

LEASE_HOLDS = Q(lease_expires_at__gt=db.Clock())


def locked(jobs: QuerySet[Job], *, skip_locked: bool = False) -> QuerySet[Job]:
    return jobs.select_for_update(skip_locked=skip_locked).defer("payload", "result_json", "error", "progress")


def settle(tx: Vendor, reports: Sequence[Report]) -> list[Settled]:
    """Plain successes go in one batch; the rest, and whatever the batch did not match, go one by one.

    Settling a report again, after a commit whose answer was lost, changes nothing and gives the same answer.
    """
    plain = [report for report in reports if report.outcome.ending is Ending.RETURNED and not report.used_steps]
    completed = tx.complete(plain) if plain else set()
    settled = [Settled(report, State.COMPLETED) for report in plain if report.claim.id in completed]
    if rest := [report for report in reports if report.claim.id not in completed]:
        ids = [report.claim.job_id for report in rest]
        jobs = {job.id: job for job in locked(db.rows(Job).filter(id__in=ids).order_by("id"))}
        settled += [Settled(report, _settle_one(tx, report, jobs.get(report.claim.job_id))) for report in rest]
    return settled


def _settle_one(tx: Vendor, report: Report, job: Job | None) -> State | None:
    claim, outcome = report.claim, report.outcome
    if job is None:
        return None
    open_steps = []
    if report.used_steps:
        steps = db.rows(Step).filter(job_id=job.id, token=claim.token, finished_at=None)
        open_steps = list(steps.values_list("name", flat=True))
        steps.update(owner_left=True)
    if job.token == claim.token and (state := end_attempt(tx, job, outcome, LEASE_HOLDS, claim.worker, open_steps)):
        return state
    own = db.rows(Event).filter(job_id=job.id, token=claim.token, actor=claim.worker, step="")
    earlier = own.exclude(kind=Kind.CLAIMED).values_list("state", flat=True).first()
    if earlier is None:
        said = "The handler returned" if outcome.ending is Ending.RETURNED else outcome.note or outcome.ending
        note = f"After its lease was lost, the worker reported: {said}"
        record(tx, claim, Kind.LATE_OUTCOME, note=note, detail=outcome.error or outcome.result or "")
    return State(earlier) if earlier else None


def end_attempt(
    tx: Vendor, job: Job, outcome: Outcome, guard: Q, actor: str, open_steps: Sequence[str]
) -> State | None:
    """Move a locked, running job to where the rules send it, if ``guard`` still holds."""
    facts = Facts(job.attempts, job.max_attempts, job.crashes, job.policy, job.cancel_requested, bool(open_steps))
    decision = decide(outcome, facts)
    note = outcome.note
    if open_steps:
        note = f"Step {', '.join(map(repr, open_steps))} started and did not finish. {note}".strip()
    signature = _signature(outcome, decision)
    changes: dict[str, Any] = {
        "state": decision.state,
        "reason": decision.reason or "",
        "attempts": decision.attempts,
        "crashes": decision.crashes,
        "token": None,
        "lease_expires_at": None,
        "changed_at": tx.now,
        "result_json": outcome.result if decision.state is State.COMPLETED else None,
        "error": storable(outcome.error or note, ERROR_LIMIT) if decision.reason else "",
        "cause": signature.fingerprint(job.task) if signature else None,
    }
    if decision.state is State.SCHEDULED:
        changes["run_after"] = tx.now + round(decision.delay * SECOND)
    if not db.rows(Job).filter(guard, id=job.id, token=job.token).update(**changes):
        return None
    db.rows(Event).create(
        job_id=job.id,
        at=tx.now,
        kind=_kind(outcome, decision),
        state=decision.state,
        reason=decision.reason or "",
        actor=actor,
        token=job.token,
        attempt=job.attempts,
        note=storable(note, NOTE_LIMIT),
        detail=storable(outcome.error, ERROR_LIMIT),
    )
    if signature:
        cause = Cause(changes["cause"], job.task, signature.exception, signature.place, signature.message, tx.now)
        db.rows(Cause).bulk_create([cause], ignore_conflicts=True)
    if decision.state is State.READY:
        tx.notify()
    return decision.state


def record(tx: Vendor, claim: Claim, kind: Kind, *, step: str = "", note: str = "", detail: str = "") -> None:
    """Write an event of this attempt that changes no state."""
    db.rows(Event).create(
        job_id=claim.job_id,
        at=tx.now,
        kind=kind,
        actor=claim.worker,
        token=claim.token,
        attempt=claim.attempt,
        step=step,
        note=storable(note, NOTE_LIMIT),
        detail=storable(detail, ERROR_LIMIT),
    )


def _kind(outcome: Outcome, decision: Decision) -> Kind:
    if outcome.ending is Ending.CRASHED:
        return Kind.RECOVERED
    if decision.state in (State.READY, State.SCHEDULED):
        return Kind.FAILED if decision.reason else Kind.SNOOZED
    return Kind(decision.state)


def _signature(outcome: Outcome, decision: Decision) -> Signature | None:
    if not decision.reason or (decision.reason is Reason.INTERRUPTED and decision.state not in STOPPED):
        return None  # an interruption by a deploy is no cause of failure
    return outcome.signature or Signature(decision.reason.value)
