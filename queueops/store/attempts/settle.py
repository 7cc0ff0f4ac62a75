"""Record how attempts ended."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from queueops.fields import SECOND
from queueops.models import Step, Tally
from queueops.rules import pauses
from queueops.rules.failures.causes import Signature
from queueops.rules.failures.endings import CUT_OFF, Decision, Ending, Facts, Outcome, decide
from queueops.rules.states import STOPPED, Kind, Reason, State
from queueops.rules.text import ERROR_LIMIT, NOTE_LIMIT, storable
from queueops.rules.workflows import Failure, StepKind
from queueops.store import transitions
from queueops.store.attempts import causes, contradictions, late_outcomes, output, raised, sessions, unknown_tasks
from queueops.store.attempts.late_outcomes import LateOutcome
from queueops.store.attempts.leases import holds_lease
from queueops.store.flow import breakers
from queueops.store.foreign import sequels
from queueops.store.records import Change, Claim, JobRow, NewEvent, Output, Report, Settled
from queueops.store.steps import step_rows
from queueops.store.steps.step_rows import StepRow
from queueops.store.upkeep import rollups
from queueops.store.vendors.base import Vendor

_MAY_BE_KILLED = (*CUT_OFF, Ending.CANCELLED)


class Ended(NamedTuple):
    """A locked, running job whose attempt is over."""

    job: JobRow
    outcome: Outcome
    actor: str
    open_steps: Sequence[StepRow] = ()
    waited: float | None = None  # seconds; None from recovery, which does not know
    ran: float | None = None  # likewise


def settle(tx: Vendor, locked: Mapping[int, JobRow], reports: Sequence[Report]) -> list[Settled]:
    """Store what a worker reports. An outcome that comes after its lease was lost is kept only as evidence."""
    may_have_steps = [report for report in reports if report.maybe_in_step or _may_inherit_a_step(report.claim)]
    open_steps = _open_steps(tx, may_have_steps)
    in_time = []
    late = []
    ended = []
    for report in reports:
        claim = report.claim
        if holds_lease(tx, locked, claim):
            in_time.append(report)
            job = locked[claim.job_id]
            left_open = open_steps.get(claim.job_id, ())
            ended.append(Ended(job, report.outcome, claim.worker, left_open, claim.waited, report.seconds))
        else:
            late.append(report)
    states = end_attempts(tx, ended)
    settled = list(map(Settled, in_time, states))
    if late:
        settled += _settle_late(tx, locked.keys(), late)
    return settled


def complete_with_handler(
    tx: Vendor, claim: Claim, outcome: Outcome, ran: float, progress: dict[str, Any] | None = None
) -> bool:
    """Complete an ``atomic=True`` job inside its handler's transaction. False if its lease is lost."""
    locked = tx.lock_jobs([claim.job_id], wait=True)
    if not holds_lease(tx, locked, claim):
        return False
    # The last progress is still on its way to the worker, which cannot write it once the job has completed.
    output.save(tx, locked, [Output(claim, "", progress)])
    inherited = step_rows.left_open(tx, [claim.job_id]) if _may_inherit_a_step(claim) else []
    end_attempts(tx, [Ended(locked[claim.job_id], outcome, claim.worker, inherited, claim.waited, ran)])
    return True


def end_attempts(tx: Vendor, attempts: Sequence[Ended]) -> list[State]:
    """Move each job to where the rules send it, and return where that is."""
    maybe_killed = [each.job for each in attempts if each.outcome.ending in _MAY_BE_KILLED]
    sessions.end(tx, [(job.id, job.token) for job in maybe_killed if job.token])
    decisions, failures = _decide_all(tx, attempts)
    fingerprints = causes.remember(tx, [failure for failure in failures if failure])
    changes = []
    counted = []
    for attempt, decision, failure in zip(attempts, decisions, failures, strict=True):
        job = attempt.job
        cause = fingerprints[failure] if failure else None
        changes.append(_change(tx.now, job, _noting_steps(attempt), decision, attempt.actor, cause))
        outcome = rollups.outcome_of(attempt.outcome.ending, decision.state)
        if outcome:
            counted.append(rollups.Counted(job.queue, job.task, outcome, attempt.waited, attempt.ran))
    if any(attempt.outcome.step for attempt in attempts):
        changes = _with_waits(tx, changes, [attempt.outcome.step for attempt in attempts])
    if counted:
        tx.add_with_next(Tally, rollups.tally_of(tx.now, counted))
    if any(attempt.outcome.sequel for attempt in attempts):
        sequels.apply(tx, changes, [attempt.outcome.sequel for attempt in attempts])
    else:
        transitions.apply(tx, changes)
    if any(attempt.outcome.failure for attempt in attempts):
        raised.record(tx, changes, [attempt.outcome for attempt in attempts])
    _tell_breakers(tx, attempts, decisions)
    return [change.values["state"] for change in changes]


def _tell_breakers(tx: Vendor, attempts: Sequence[Ended], decisions: Sequence[Decision]) -> None:
    told = []
    for attempt, decision in zip(attempts, decisions, strict=True):
        job = attempt.job
        if job.flow_json and breakers.target_of(job):
            outcome = attempt.outcome
            verdict = pauses.verdict_on(outcome.ending, decision.state, job.on_timeout)
            exception = outcome.signature.exception if outcome.signature else outcome.ending
            told.append(breakers.Attempt(job, verdict, storable(exception, 255)))
    if told:
        breakers.count(tx, told)


def _decide_all(tx: Vendor, attempts: Sequence[Ended]) -> tuple[list[Decision], list[causes.Failure | None]]:
    """For each attempt, in order: what the rules decide, and the failure to store as its cause, if there is one."""
    graces = {attempt.job: attempt.outcome.grace for attempt in attempts if attempt.outcome.grace}
    delays = unknown_tasks.delays(tx, graces)
    decisions = []
    failures = []
    for attempt in attempts:
        job = attempt.job
        step_open = bool(attempt.open_steps)
        unknown_task_delay = delays.get(job.id)
        can_check = step_open and _can_check(attempt)
        # Positional, because keywords are slower and this runs once per job.
        facts = Facts(
            job.attempts,
            job.max_attempts,
            job.crashes,
            job.policy,
            job.cancel_requested,
            step_open,
            job.precaution,
            unknown_task_delay,
            can_check,
        )
        decision = decide(attempt.outcome, facts)
        signature = _signature(attempt.outcome, decision.reason, decision.state) if decision.reason else None
        decisions.append(decision)
        failures.append((job.task, signature) if signature else None)
    return decisions, failures


def _may_inherit_a_step(claim: Claim) -> bool:
    """An earlier attempt may have left a step open for this one to check, even an attempt that was given back."""
    return claim.attempt > 1 or not claim.first


def _can_check(attempt: Ended) -> bool:
    """Whether checks can settle the open steps. No check answers a doubt that the handler raised outside its steps."""
    is_about_a_step = any(step.token == attempt.job.token for step in attempt.open_steps)
    has_checks = all(step.has_check for step in attempt.open_steps)
    return has_checks and (is_about_a_step or attempt.outcome.ending is not Ending.UNCERTAIN)


def _with_waits(tx: Vendor, changes: Sequence[Change], names: Sequence[str | None]) -> list[Change]:
    """Complete the changes whose outcomes name a wait: the job suspends in it, or is dead of its exception."""
    waits = [(change.job.id, name) for change, name in zip(changes, names, strict=True) if name]
    steps = step_rows.named(tx, waits)
    completed = []
    uncaught = []
    for (job, values, event), name in zip(changes, names, strict=True):
        step = steps.get((job.id, name or ""))
        if name and event and values["state"] is State.SUSPENDED:
            values = {**values, "awaits": name, "wakes_at": _deadline(step, tx.now), "expires_at": None}
            event = event._replace(step=name)
        elif step and values["state"] is State.DEAD:
            values = {**values, "awaits": name}
            uncaught.append(step._replace(failure=Failure.UNCAUGHT.value))
        completed.append(Change(job, values, event))
    step_rows.update(tx, uncaught)
    return completed


def _deadline(wait: StepRow | None, now: int) -> int | None:
    if wait is None or wait.finished_at:  # The awaited value has come since the handler asked.
        return now
    if wait.kind == StepKind.ITERATE and not wait.paused_at:  # It has been resumed since the handler saw its pause.
        return now
    return None if wait.until is None else max(wait.until, now)


def _noting_steps(attempt: Ended) -> Outcome:
    """The attempt's outcome, with a note that names the steps it left open."""
    outcome = attempt.outcome
    if not attempt.open_steps:
        return outcome
    noun = "Steps" if len(attempt.open_steps) > 1 else "Step"
    names = ", ".join(repr(step.name) for step in attempt.open_steps)
    note = f"{noun} {names} started and did not finish."
    return outcome._replace(note=f"{note} {outcome.note}".strip())


def _change(now: int, job: JobRow, outcome: Outcome, decision: Decision, actor: str, cause: str | None) -> Change:
    state = decision.state
    reason = decision.reason or ""
    if outcome.renews_attempts and job.attempts > 1:
        outcome = outcome.noting("It had got past a wait, so its attempts count afresh from this one.")
    elif state is State.SUSPENDED and job.attempts > 1:
        outcome = outcome.noting("After the wait, its attempts count from 1 again.")
    note = outcome.note and storable(outcome.note, NOTE_LIMIT)
    error = outcome.error and storable(outcome.error, ERROR_LIMIT)
    job_error = ""
    if reason:
        job_error = error or storable(outcome.note, ERROR_LIMIT)
    values = {
        "state": state,
        "reason": reason,
        "attempts": decision.attempts,
        "crashes": decision.crashes,
        "token": None,
        "lease_expires_at": None,
        "changed_at": now,
        "result_json": outcome.result if state is State.COMPLETED else None,
        "error": job_error,
        "cause": cause,
    }
    if state is State.SCHEDULED:
        values["run_after"] = now + round(decision.delay * SECOND)
    if decision.precaution != job.precaution:
        values["precaution"] = decision.precaution
    if outcome.ending is Ending.WITHDRAWN:  # Only a job that has never been claimed is prefetched.
        values |= {"worker": "", "started_at": None}
    kind = _kind(job, outcome, decision)
    if kind is Kind.YIELDED:  # As after a wait, its next attempt goes on from that step, with its progress.
        values["awaits"] = outcome.yielded_in
    event = NewEvent(
        job.id,
        now,
        kind,
        state,
        reason,
        actor,
        job.token,
        job.attempts,
        note=note,
        detail=error,
        exception=outcome.raised,
    )
    return Change(job, values, event)


def _kind(job: JobRow, outcome: Outcome, decision: Decision) -> Kind:
    if decision.state is State.COMPLETED:
        return Kind.COMPLETED
    if decision.state is State.SUSPENDED:
        return Kind.SUSPENDED
    if outcome.ending is Ending.CRASHED:
        return Kind.RECOVERED
    if outcome.yielded_in and decision.state is State.SCHEDULED:
        return Kind.YIELDED
    if decision.attempts < job.attempts and not outcome.renews_attempts:
        return Kind.SNOOZED if outcome.ending is Ending.SNOOZED else Kind.GIVEN_BACK
    if decision.state in (State.READY, State.SCHEDULED):
        return Kind.FAILED
    return Kind(decision.state)


def _signature(outcome: Outcome, reason: Reason, state: State) -> Signature | None:
    if reason is Reason.INTERRUPTED and state not in STOPPED:
        return None  # an interruption by a deploy is no cause of failure
    if reason is Reason.DISCARDED:
        return None
    return outcome.signature or Signature(reason.value)


def _open_steps(tx: Vendor, reports: Sequence[Report]) -> Mapping[int, list[StepRow]]:
    """The steps that are open, by job.

    Those that these attempts opened are recorded as left by their owner, unless something has outlived the attempt.
    """
    found = step_rows.left_open(tx, {report.claim.job_id for report in reports})
    ended = {report.claim.id for report in reports if not report.outlived}
    tx.update(Step, {step.id: {"owner_left": True} for step in found if (step.job_id, step.token) in ended})
    by_job = defaultdict(list)
    for step in found:
        by_job[step.job_id].append(step)
    return by_job


def _settle_late(tx: Vendor, existing: Collection[int], reports: Sequence[Report]) -> list[Settled]:
    """Keep as evidence the reports whose lease is gone, unless their outcome is stored already.

    It may have been stored by a commit whose answer was lost, or by an atomic job's own.
    """
    sql = f"SELECT job_id, token, actor, state FROM queueops_event WHERE job_id {tx.IN_IDS} AND token {tx.IN_IDS}"
    rows = tx.fetch(
        f"{sql} AND (step = '' OR state != '') AND kind != '{Kind.CLAIMED}'",
        [tx.ids({report.claim.job_id for report in reports}), tx.ids({report.claim.token for report in reports})],
    )
    stored = {(job_id, token, actor): state for job_id, token, actor, state in rows}
    settled = []
    evidence = []
    for report in reports:
        claim = report.claim
        state = stored.get((claim.job_id, claim.token, claim.worker))
        if state is None and claim.job_id in existing:
            evidence.append(_late_outcome(tx.now, report))
        settled.append(Settled(report, State(state) if state else None))
    late_outcomes.record(evidence)
    contradictions.act_on(tx, evidence)
    return settled


def _late_outcome(now: int, report: Report) -> LateOutcome:
    outcome = report.outcome
    if outcome.ending is Ending.RETURNED:
        said = "The handler returned"
        happened = True
    else:
        said = outcome.note or outcome.ending
        happened = None
    note = storable(f"After its lease was lost, the worker reported: {said}", NOTE_LIMIT)
    detail = outcome.result or storable(outcome.error, ERROR_LIMIT)
    event = report.claim.event(now, Kind.LATE_OUTCOME, note=note, detail=detail)
    return LateOutcome(event, happened)
