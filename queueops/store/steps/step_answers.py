"""An operator's answer to "did this step happen?", and the correction of one."""

from dataclasses import dataclass
from typing import Any

from queueops.exceptions import InvalidTransition, TransitionCode
from queueops.masking import mask_of
from queueops.models import Event, Job, Step
from queueops.rules.arguments import payloads
from queueops.rules.states import Kind
from queueops.store import audit, db
from queueops.store.attempts import contradictions, late_outcomes
from queueops.store.operator import safeguards
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor


@dataclass(frozen=True)
class Answer:
    actor: str
    note: str
    happened: bool | None
    result: Any
    step: str | None  # needed only where several steps could be meant
    confirmed: safeguards.Confirmed

    def __post_init__(self) -> None:
        if self.happened is not None and not isinstance(self.happened, bool):
            raise InvalidTransition(f"happened must be True or False, not {self.happened!r}.")
        if self.result is not None and not self.happened:
            raise InvalidTransition(
                "A result belongs to a step that happened.",
                "Pass happened=True with it.",
                code=TransitionCode.RESULT_WITHOUT_HAPPENED,
            )


def answer_step(tx: Vendor, job: JobRow, answer: Answer) -> int | None:
    """Record an answer about a step of this locked job.

    Returns how many steps are left open, or None if the answer is about no step.
    """
    steps = list(db.rows(Step).filter(job_id=job.id, kind=None, result_json=None))  # open, or with its result lost
    still_open = [step for step in steps if not step.finished_at]
    if not still_open and not answer.happened:
        return None
    if answer.happened is None:
        raise InvalidTransition(
            f"Job {job.id} has the open step {_shown(still_open[0])}, which may or may not have happened.",
            "Find out, then requeue with happened=True or happened=False.",
            code=TransitionCode.STEP_UNANSWERED,
        )
    # An answer is a correction only once nothing is left to answer. Otherwise the second of two operators would
    # correct the first without knowing.
    correcting = not steps and answer.result is not None
    if correcting:
        candidates = answered_by_hand(job.id)
    elif still_open:
        candidates = still_open
    else:
        candidates = steps
    step = _meant(job, candidates, answer.step)
    if step is None:
        raise InvalidTransition(
            f"Job {job.id} has no open step{_named(job, answer)}.",
            "If its work is done, complete it; to run it again, requeue it without happened.",
            code=TransitionCode.NO_OPEN_STEP,
        )
    _record(tx, job, step, answer, correcting)
    return max(len(still_open) - 1, 0)


def correct(tx: Vendor, job: JobRow, answer: Answer) -> None:
    """Change an earlier answer that a step happened. The job must be locked, and not running."""
    step = None
    if answer.happened is not None:
        step = _meant(job, answered_by_hand(job.id), answer.step)
    if step is None:
        raise InvalidTransition(f"Job {job.id} has no step{_named(job, answer)} that an operator has said happened.")
    _record(tx, job, step, answer, correcting=True)


def answered_by_hand(job_id: int) -> list[Step]:
    """The steps whose result an operator gave. What a handler recorded itself is a fact, and is never corrected."""
    events = db.rows(Event).filter(job_id=job_id, kind__in=[Kind.STEP_STARTED, Kind.STEP_ANSWERED])
    if not events.filter(kind=Kind.STEP_ANSWERED).exists():
        return []
    last_kinds = dict(events.values_list("step", "kind"))
    names = [name for name, kind in last_kinds.items() if kind == Kind.STEP_ANSWERED]
    return list(db.rows(Step).filter(job_id=job_id, name__in=names, kind=None, result_json__isnull=False))


def _shown(step: Step) -> str:
    """The step's name for a message. A name that had to be masked comes with the id, which ``step=`` also accepts."""
    name = mask_of(db.rows(Job).get(id=step.job_id)).text(step.name)
    return repr(name) if name == step.name else f"'#{step.id}' ({name})"


def _named(job: JobRow, answer: Answer) -> str:
    if not answer.step:
        return ""
    name = mask_of(db.rows(Job).get(id=job.id)).text(answer.step)
    return f" named {name!r}"


def _meant(job: JobRow, steps: list[Step], name: str | None) -> Step | None:
    """The step with this name or "#id", or the only step if no name is given. Raises if several fit."""
    meant = [step for step in steps if name in (None, step.name, f"#{step.id}")]
    if len(meant) > 1:
        which = "answered" if meant[0].result_json else "open"
        raise InvalidTransition(
            f"Job {job.id} has several {which} steps ({', '.join(map(_shown, meant))}).",
            "Answer each, naming it with step=.",
            code=TransitionCode.SEVERAL_OPEN_STEPS,
        )
    return meant[0] if meant else None


def _record(tx: Vendor, job: JobRow, step: Step, answer: Answer, correcting: bool) -> None:
    happened = bool(answer.happened)
    name = _shown(step)
    report = late_outcomes.of_step(step)
    reported = late_outcomes.result_of(report) if answer.result is None else None
    # A new result leaves the answer as it was, and that answer has been confirmed already.
    only_new_result = correcting and happened
    if only_new_result and answer.result is None and not reported:
        raise InvalidTransition(f"Give the right result of step {name}, or say that it did not happen.")
    if not only_new_result:
        safeguards.check_answer(step, name, report, happened, answer.confirmed)

    row = db.rows(Step).filter(id=step.id)
    if happened:
        row.update(finished_at=tx.now, result_json=reported or payloads.encode_result(answer.result))
    else:
        row.delete()

    said = _in_words(answer, report, correcting)
    event = audit.event(tx, job.id, Kind.STEP_ANSWERED, answer.actor, answer.note, step=step.name, detail=said)
    event.save(using=db.alias())
    audit.record(tx, answer.actor, "answer_step", f"{job.task}, step {name}: {said}", answer.note, job.id)


def _in_words(answer: Answer, report: Event | None, correcting: bool) -> str:
    """The answer as the timeline and the audit show it."""
    if not answer.happened:
        return "it did not happen after all" if correcting else "it did not happen"
    said = "its result was corrected" if correcting else "it happened"
    if contradictions.differs(payloads.encode_result(answer.result), late_outcomes.result_of(report)):
        said += ", with another result than its worker reported"
    return said
