"""What must be confirmed before a stopped job runs again or is marked completed, from any interface.

Each danger has a confirmation of its own. An operator who stops a frozen worker and comes back with ``force`` may have
made it report that the charge went through, and ``force`` must not override that as well.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from queueops.exceptions import InvalidTransition, OwnerMayBeActive, TransitionCode
from queueops.models import Batch, Event, Job, Step
from queueops.rules.states import State
from queueops.store import db
from queueops.store.attempts import late_outcomes
from queueops.store.batches import families
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

_STOP_IT = "Make sure that it has stopped, check the outside system again, then confirm (force=True)."
_OVERRULE = "If you know better, confirm (despite_report=True)."

# In words that follow "job 7 ...", for the account of a bulk action.
SKIPPED = {
    TransitionCode.CANCEL_REQUESTED: "was to be cancelled: resolve it on its page",
    TransitionCode.REPORTED_OTHERWISE: "was reported as finished by its worker: resolve it on its page",
    TransitionCode.OWNER_MAY_BE_ACTIVE: "may still be running on its former worker: resolve it on its page",
    TransitionCode.LEFT_BEHIND: "failed in a workflow that has gone on without it: act on its page",
    TransitionCode.BEING_CANCELLED: "is being cancelled with its batch or workflow",
}
SKIPPED_AS_UNDONE = "has a step that its worker reported did not happen: resolve it on its page"


@dataclass(frozen=True)
class Confirmed:
    force: bool = False  # the former owner has stopped
    despite_report: bool = False
    despite_cancel: bool = False
    despite_amends: bool = False  # that a workflow may have made for the job's failure


def noting_amends(note: str, despite_amends: bool) -> str:
    """The note for the timeline and the audit, which must show that a person took this upon themselves."""
    return f"Confirmed despite any amends. {note}".strip() if despite_amends else note


def check_answer(step: Step, name: str, report: Event | None, happened: bool, confirmed: Confirmed) -> None:
    """Refuse an answer about a step that goes against the evidence, or that its former owner could yet make false."""
    opposite = not happened
    if report and report.happened is opposite and not confirmed.despite_report:
        said = "happened" if report.happened else "did not happen"
        problem = f"Worker {step.worker} has reported that step {name} of job {step.job_id} {said}."
        raise InvalidTransition(problem, _OVERRULE, code=TransitionCode.REPORTED_OTHERWISE)
    if not (happened or step.owner_left or confirmed.force):
        problem = (
            f"Worker {step.worker} lost job {step.job_id} but is not known to have stopped, so it may still be inside "
            f"step {name}."
        )
        raise OwnerMayBeActive(problem, _STOP_IT, code=TransitionCode.OWNER_MAY_BE_ACTIVE)


def with_undone_step(job_ids: Collection[int]) -> set[int]:
    """The jobs with an open step that, their former workers report, did not happen.

    To complete such a job would skip that step's work.
    """
    steps = list(db.rows(Step).filter(job_id__in=job_ids, finished_at=None, kind=None))
    return {report.job_id for report in late_outcomes.of_steps(steps).values() if report.happened is False}


def check_retry(tx: Vendor, batch_id: int, confirmed: Confirmed) -> None:
    """Raise if something stands against a retry of this locked batch."""
    objection = _about_batches(tx, [batch_id], confirmed).get(batch_id)
    if objection:
        raise objection


def objections_from_above(tx: Vendor, jobs: Sequence[JobRow], confirmed: Confirmed) -> dict[int, InvalidTransition]:
    """Why these locked members should not start again, for those whose batch or workflow stands against it."""
    batch_ids = {job.batch_id for job in jobs if job.batch_id}
    if not batch_ids:
        return {}
    # Under its lock, a batch cannot report its failure between this check and the requeue.
    list(db.rows(Batch).select_for_update().filter(id__in=batch_ids).order_by("id").values_list("id"))
    found = _about_batches(tx, batch_ids, confirmed)
    return {job.id: found[job.batch_id] for job in jobs if job.batch_id in found}


def _about_batches(tx: Vendor, batch_ids: Collection[int], confirmed: Confirmed) -> dict[int, InvalidTransition]:
    found = {}
    if not confirmed.despite_amends:
        for batch_id, workflow_id in families.left_behind(batch_ids).items():
            problem = (
                f"Job {workflow_id} has gone on from the failure in batch {batch_id}, and may have made amends, "
                "such as a refund."
            )
            advice = "Cancel what failed or, to do its work all the same, confirm (despite_amends=True)."
            found[batch_id] = InvalidTransition(problem, advice, code=TransitionCode.LEFT_BEHIND)
    for batch_id, cancel in families.cancels_above(tx, batch_ids).items():
        problem = f"Batch {cancel.batch_id} is being cancelled by {cancel.actor or 'someone'}, with all that is in it."
        found[batch_id] = InvalidTransition(problem, code=TransitionCode.BEING_CANCELLED)
    return found


def check_completion(job: JobRow, confirmed: Confirmed) -> None:
    if not confirmed.despite_report and with_undone_step([job.id]):
        problem = f"Worker {job.worker} has reported that a step of job {job.id} did not happen, so it is not done."
        raise InvalidTransition(problem, _OVERRULE, code=TransitionCode.REPORTED_OTHERWISE)


def objections(jobs: Sequence[JobRow], confirmed: Confirmed) -> dict[int, InvalidTransition]:
    """Why these locked jobs should not simply start again, for those that should not."""
    quarantined = {job.id: job for job in jobs if job.state == State.QUARANTINED}
    if not quarantined:
        return {}
    reports = late_outcomes.of_last_attempts(quarantined)
    unaccounted = set(db.rows(Job).filter(id__in=quarantined, owner_may_be_active=True).values_list("id", flat=True))
    found: dict[int, InvalidTransition] = {}
    for job in quarantined.values():
        report = reports.get(job.id)
        if job.cancel_requested and not confirmed.despite_cancel:
            problem = f"Job {job.id} was to be cancelled."
            advice = "Cancel it now or, to run it all the same, confirm (despite_cancel=True)."
            found[job.id] = InvalidTransition(problem, advice, code=TransitionCode.CANCEL_REQUESTED)
        elif report and report.happened and not confirmed.despite_report:
            problem = f"Worker {job.worker} has reported that it finished job {job.id}, so completing it fits better."
            found[job.id] = InvalidTransition(problem, _OVERRULE, code=TransitionCode.REPORTED_OTHERWISE)
        elif job.id in unaccounted and not (report or confirmed.force):
            problem = (
                f"Worker {job.worker} lost job {job.id} but is not known to have stopped, so it may yet finish it."
            )
            found[job.id] = OwnerMayBeActive(problem, _STOP_IT, code=TransitionCode.OWNER_MAY_BE_ACTIVE)
    return found
