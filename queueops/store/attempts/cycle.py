"""A worker's cycle: write what its attempts have said and claim for its free slots, all in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.rules.states import State
from queueops.store import db, due, timers
from queueops.store.attempts import claims, output, settle, starts
from queueops.store.attempts.claims import Claimant
from queueops.store.batches import batch_actions
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Claim, JobRow, Mark, Output, Report, Settled, StepAction, StepReply
from queueops.store.steps import step_marks
from queueops.store.vendors.base import Vendor


@dataclass
class Cycle:
    """What came of one cycle."""

    postponed: set[int]  # jobs that another transaction holds locked: offer again what their attempts have said
    replies: list[StepReply]  # to the marks that were not postponed
    settled: list[Settled]
    claims: list[Claim] = field(default_factory=list)
    unstarted: list[Unstarted] = field(default_factory=list)  # they have expired, or their batch has failed
    more: bool = False  # another cycle would find work at once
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
    """The new claims get ``token``. The caller chooses it, so that it can look for them if the commit's answer is lost.

    It waits for no job's row. Writing the same again changes nothing and gives the same answers.
    """
    result = _write_news(tx, reports, outputs, marks)
    if slots:
        _fill_slots(tx, claimant, token, slots, last_queue, result)
    return result


def _write_news(tx: Vendor, reports: Sequence[Report], outputs: Sequence[Output], marks: Sequence[Mark]) -> Cycle:
    committed = [Settled(report, State.COMPLETED) for report in reports if report.committed]
    reports = [report for report in reports if not report.committed]
    ids = {news.claim.job_id for kind in (outputs, marks, reports) for news in kind}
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
    """What has fallen due comes first, so that the jobs which it makes ready start in this same transaction."""
    survey = tx.survey(claimant.worker)
    if not claims.may_claim(tx, claimant, survey):
        return
    done_up_to = tx.now
    done = due.make_work(tx, survey, claimant.declared)
    if done:
        result.more = done.more
        result.unstarted += done.unstarted
        survey = tx.survey(claimant.worker)
    tx.next_timer = None  # The survey has seen those that were set so far.

    claimed = claims.claim(tx, claimant, token, slots, survey.queues, last_queue)
    result.claims = claimed.claims
    result.more |= claimed.more
    result.unstarted += claimed.expired

    # What was due and is still there is locked by another transaction, and is not worth a closer watch.
    after_lock = tx.now + timers.WHILE_LOCKED
    times = [at if at > done_up_to else after_lock for at in (survey.next_due, *survey.next_timers) if at is not None]
    if tx.next_timer is not None:
        times.append(tx.next_timer)
    if claimed.met_a_lock:
        times.append(after_lock)
    if times:
        result.due_in = max(min(times) - tx.now, 0) / SECOND


def _replies(tx: Vendor, jobs: dict[int, JobRow], marks: Sequence[Mark]) -> list[StepReply]:
    """In the order of the marks."""
    about_steps = iter(step_marks.write(tx, jobs, [mark for mark in marks if mark.action is not StepAction.BEGIN]))
    replies = []
    for mark in marks:
        if mark.action is StepAction.BEGIN:
            replies.append(starts.confirm(tx, jobs, mark.claim))
        else:
            replies.append(next(about_steps))
    return replies


def _with_cancels_from_above(tx: Vendor, at_a_step: Sequence[JobRow]) -> dict[int, JobRow]:
    """Pass on a batch's cancel that has yet to reach these jobs, or their steps would start. Returns the new rows."""
    return tx.lock_jobs(batch_actions.cancel_ahead(tx, set(at_a_step)), wait=False)
