"""What may have happened to a quarantined job, in words."""

from dataclasses import dataclass
from datetime import datetime

from queueops.display import words
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job
from queueops.queries.jobs.quarantine import Doubt, Evidence
from queueops.rules.states import Reason


@dataclass(frozen=True)
class Explanation:
    label: str
    text: str


EXPLANATIONS: dict[str, Explanation] = {
    Reason.UNCERTAIN: Explanation(
        "Uncertain",
        "A side effect may or may not have happened. Check the other system before you let it run again.",
    ),
    Reason.PERMANENT: Explanation(
        "Permanent error",
        "The handler raised PermanentError: trying again cannot help until something is changed.",
    ),
    Reason.BAD_RESULT: Explanation(
        "Bad result",
        "The work was done, but what it returned could not be stored. Running it again would do the work twice.",
    ),
    Reason.RESTORED: Explanation(
        "Restored",
        "It was unfinished in a backup that has been restored, and may have run after that backup was taken.",
    ),
}


def explain(job: Job, evidence: Evidence) -> str:
    said = _about_the_work(job, evidence)
    if evidence.step and job.on_crash == "quarantine":  # Its code outside the steps is not safe to repeat either.
        said += " Either answer starts the handler again, so whatever it does outside its steps is done twice."
    return ShownJob(job).text(said)


def _about_the_work(job: Job, evidence: Evidence) -> str:
    step = evidence.step
    if evidence.happened is not None:
        subject = f"Step “{step.name}”" if step else "The job's work"
        if evidence.happened:
            return f"{subject} happened: its worker reported that after losing the job. Another run would repeat it."
        return f"{subject} did not happen: its worker reported that after losing the job. It is safe to run again."
    if step and step.finished_at:
        return f"Step “{step.name}” happened, but what it returned could not be stored. It will not run again."
    if step:
        restored = " The job then came back from a backup." * (job.reason == Reason.RESTORED)
        return (
            f"Step “{step.name}” started and was never recorded as finished, so it may or may not have happened."
            f"{restored} Check the system that the step talks to."
        )
    return EXPLANATIONS[job.reason].text


def doubt_in_brief(job: ShownJob, doubt: Doubt | None) -> str:
    step = job.text(doubt.step or "") if doubt else ""
    if doubt and doubt.happened is not None:
        subject = "Its work" if doubt.step is None else f"Step “{step}”"
        return f"{subject} {'happened' if doubt.happened else 'did not happen'}, its worker reported too late"
    return f"Step “{step}” may or may not have happened" if doubt and doubt.step is not None else ""


def pending_cancel(job: ShownJob, evidence: Evidence) -> str:
    if not (cancel := evidence.cancel):
        return ""
    asked = f"{cancel.actor or 'Someone'} cancelled this job earlier" + (f" (“{cancel.note}”)" * bool(cancel.note))
    return job.text(f"{asked}. That stands unless you override it.")


def former_owner(evidence: Evidence, now: datetime) -> str:
    """How the worker that last ran the job stands."""
    if evidence.handler_ended:
        return "Its handler is known to have ended, so nothing more will happen by itself."
    if owner := evidence.worker:
        heartbeat = words.ago(owner.worker.heartbeat_at, now)
        return f"It is {owner.status} (last heartbeat {heartbeat}); {owner.finding.evidence}."
    return "It is no longer registered." if evidence.worker_id else ""
