"""A worker's cycle: write what its attempts have said and claim for its free slots, all in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from queueops.rules.states import State
from queueops.store import batch_actions, claims, db, output, settle, starts, steps
from queueops.store.claims import Claimant, Claimed
from queueops.store.records import JobRow, Mark, Output, Report, Settled, StepAction, StepReply
from queueops.store.vendors.base import Vendor


@dataclass
class Cycle(Claimed):
    replies: list[StepReply] = field(default_factory=list)  # to the marks that were not postponed
    settled: list[Settled] = field(default_factory=list)
    postponed: set[int] = field(default_factory=set)  # jobs that another transaction holds locked: offer them again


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
    committed = [Settled(report, State.COMPLETED) for report in reports if report.committed]
    reports = [report for report in reports if not report.committed] if committed else reports
    ids = {said.claim.job_id for kind in (outputs, marks, reports) for said in kind}
    jobs = tx.lock_jobs(ids, wait=False)
    result = Cycle(postponed=tx.existing_jobs(ids - jobs.keys()))
    output.save(tx, jobs, outputs)
    marks = [mark for mark in marks if mark.claim.job_id not in result.postponed]
    jobs |= _with_cancels_from_above(tx, [jobs[mark.claim.job_id] for mark in marks if mark.claim.job_id in jobs])
    result.replies = _replies(tx, jobs, marks)
    reports = [report for report in reports if report.claim.job_id not in result.postponed]
    result.settled = committed + settle.settle(tx, jobs, reports)
    if slots:
        claimed = claims.claim(tx, claimant, token, slots, last_queue)
        vars(result).update(vars(claimed))
    return result


def _replies(tx: Vendor, jobs: dict[int, JobRow], marks: Sequence[Mark]) -> list[StepReply]:
    """In the order of the marks."""
    about_steps = iter(steps.write(tx, jobs, [mark for mark in marks if mark.action is not StepAction.BEGIN]))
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
