"""A worker's cycle: write what its attempts have said and claim for its free slots, all in one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.rules.states import State
from queueops.store import db, due, timers
from queueops.store.attempts import claims, output, settle, starts
from queueops.store.attempts.claims import Claimant
from queueops.store.batches import batch_actions
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Claim, JobRow, Mark, Output, Report, Settled, StepAction, StepReply, Survey
from queueops.store.steps import step_marks
from queueops.store.vendors.base import Vendor


@dataclass
class Cycle:
    """What came of one cycle."""

    postponed: set[int]  # jobs that another transaction holds locked: offer again what their attempts have said
    replies: list[StepReply]  # to the marks that were not postponed
    settled: list[Settled]
    claims: list[Claim] = field(default_factory=list)
    unstarted: list[Unstarted] = field(default_factory=list)  # jobs that have expired, or whose batch has failed
    more: bool = False  # another cycle would find work at once
    needs_a_slot: bool = False  # that work cannot be prefetched
    paused: Collection[str] = ()  # the queues that a claim has found paused
    last_pause: int | None = None  # when a task or a tenant was last paused, as far as a claim has found
    due_in: float | None = None  # seconds until another cycle may find work


@db.write
def cycle(
    tx: Vendor,
    claimant: Claimant,
    token: int,
    slots: int,
    reports: Sequence[Report] = (),
    outputs: Sequence[Output] = (),
    marks: Sequence[Mark] = (),
    last_queue: str = "",
) -> Cycle:
    """Write the reports, outputs and step marks, and then claim jobs for the free ``slots``.

    The new claims get ``token``. The caller chooses it, so that it can look for them if the commit's answer is lost.
    A cycle waits for no job's row. Writing the same again changes nothing and gives the same answers.
    """
    with tx.pipelined():
        result = _write_news(tx, reports, outputs, marks)
        if slots or claimant.allowance.jobs:
            _fill_slots(tx, claimant, token, slots, last_queue, result)
    return result


def _write_news(tx: Vendor, reports: Sequence[Report], outputs: Sequence[Output], marks: Sequence[Mark]) -> Cycle:
    committed = [Settled(report, State.COMPLETED) for report in reports if report.committed]
    reports = [report for report in reports if not report.committed]
    ids = {news.claim.job_id for kind in (outputs, marks, reports) for news in kind}
    if marks:
        tx.foresee(lambda: step_marks.steps_of(tx, marks))
    jobs = tx.lock_jobs(ids, wait=False)
    postponed = tx.existing_jobs(ids - jobs.keys())
    marks = [mark for mark in marks if mark.claim.job_id not in postponed]
    reports = [report for report in reports if report.claim.job_id not in postponed]

    output.save(tx, jobs, outputs)
    at_a_step = [jobs[mark.claim.job_id] for mark in marks if mark.claim.job_id in jobs]
    jobs |= _with_cancels_from_above(tx, at_a_step)
    replies = _replies(tx, jobs, marks)
    settled = settle.settle(tx, jobs, reports)
    return Cycle(postponed, replies, committed + settled)


def _fill_slots(tx: Vendor, claimant: Claimant, token: int, slots: int, last_queue: str, result: Cycle) -> None:
    """Claim jobs. What has fallen due comes first, so that the jobs it makes ready start in this same transaction."""
    survey = tx.survey(claimant.worker)
    result.paused = survey.paused
    result.last_pause = survey.last_pause
    if not claims.may_claim(tx, claimant, survey):
        return
    done_up_to = tx.now
    done = due.make_work(tx, survey, claimant.declared)
    if done:
        result.more = done.more
        result.unstarted += done.unstarted
        survey = tx.survey(claimant.worker)
    tx.next_timer = None  # The survey has seen the timers that were set so far.

    claimed = claims.claim(tx, claimant, token, slots, survey, last_queue)
    result.claims = claimed.claims
    result.more |= claimed.more
    result.needs_a_slot = claimed.needs_a_slot
    result.unstarted += claimed.expired
    result.due_in = _due_in(tx, survey, done_up_to, claimed.met_a_lock)


def _due_in(tx: Vendor, survey: Survey, done_up_to: int, met_a_lock: bool) -> float | None:
    """Seconds until another cycle may find work. None if nothing is waiting for a time."""
    after_lock = tx.now + timers.WHILE_LOCKED
    times = []
    for at in (survey.next_due, *survey.next_timers):
        if at is not None:
            # What was due and is still there is locked by another transaction, and is not worth a closer watch.
            times.append(at if at > done_up_to else after_lock)
    if tx.next_timer is not None:
        times.append(tx.next_timer)
    if met_a_lock:
        times.append(after_lock)
    if not times:
        return None
    return max(min(times) - tx.now, 0) / SECOND


def _replies(tx: Vendor, jobs: dict[int, JobRow], marks: Sequence[Mark]) -> list[StepReply]:
    """Write the marks, and return the reply to each, in their order."""
    of_steps = [mark for mark in marks if mark.action is not StepAction.BEGIN]
    step_replies = iter(step_marks.write(tx, jobs, of_steps))
    replies = []
    for mark in marks:
        if mark.action is StepAction.BEGIN:
            replies.append(starts.confirm(tx, jobs, mark.claim))
        else:
            replies.append(next(step_replies))
    return replies


def _with_cancels_from_above(tx: Vendor, at_a_step: Sequence[JobRow]) -> dict[int, JobRow]:
    """Pass on a batch's cancel that has yet to reach these jobs, or their steps would start. Returns the new rows."""
    return tx.lock_jobs(batch_actions.cancel_ahead(tx, set(at_a_step)), wait=False)
