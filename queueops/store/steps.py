"""The marks of ``context.once``. Each may be written again after a commit whose answer was lost."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from queueops.models import Event, Step
from queueops.rules.states import Kind
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import contradictions, db, late_outcomes
from queueops.store.late_outcomes import LateOutcome
from queueops.store.leases import holds_lease
from queueops.store.records import JobRow, Mark, NewEvent, Permit, StepAction, StepReply
from queueops.store.vendors.base import Vendor


class StepRow(NamedTuple):
    id: int  # 0 until it is stored
    job_id: int
    name: str
    token: int
    worker: str
    started_at: int
    finished_at: int | None = None
    result_json: str | None = None
    owner_left: bool = False


_StepKey = tuple[int, str]  # a job's id and the step's name
_COLUMNS = f"SELECT {', '.join(StepRow._fields)} FROM queueops_step"


def read(tx: Vendor, job_ids: Collection[int], *, only_open: bool) -> list[StepRow]:
    sql = f"{_COLUMNS} WHERE job_id {tx.IN_IDS} {'AND finished_at IS NULL' if only_open else ''}"
    return sorted(map(StepRow._make, tx.fetch(sql, [tx.ids(job_ids)])))


def write(tx: Vendor, locked: Mapping[int, JobRow], marks: Sequence[Mark]) -> list[StepReply]:
    """Play the marks through in order, in memory, and then store the difference that they made."""
    if not marks:
        return []
    named = list({(mark.claim.job_id, mark.step) for mark in marks})
    found = tx.fetch_each(f"{_COLUMNS} WHERE job_id = %s AND name = %s", named)
    before = {key: StepRow._make(rows[0]) for key, rows in zip(named, found, strict=True) if rows}
    steps, replies, late = dict(before), [], []
    events: list[NewEvent] = []
    for mark in marks:
        if holds_lease(tx, locked, mark.claim):
            replies.append(_play(mark, locked[mark.claim.job_id], steps, events, tx.now))
            continue
        replies.append(StepReply(Permit.LOST))
        if mark.action is not StepAction.START:
            late.append(mark)
            key = mark.claim.job_id, mark.step
            if key in steps and steps[key].token == mark.claim.token:
                steps[key] = steps[key]._replace(owner_left=True)
    _store(tx, before, steps, events)
    if late:
        evidence = _evidence(tx, late)
        late_outcomes.record(evidence)
        contradictions.act_on(tx, evidence)
    return replies


def _play(mark: Mark, job: JobRow, steps: dict[_StepKey, StepRow], events: list[NewEvent], now: int) -> StepReply:
    claim, key = mark.claim, (job.id, mark.step)
    step = steps.get(key)
    if mark.action is StepAction.START:
        if step and step.finished_at:
            return StepReply(Permit.DONE_BEFORE, step.result_json)
        if step:
            return StepReply(Permit.OK if step.token == claim.token else Permit.LOST)
        if job.cancel_requested:
            return StepReply(Permit.CANCELLED)
        steps[key] = StepRow(0, job.id, mark.step, claim.token, claim.worker, now)
        events.append(claim.event(now, Kind.STEP_STARTED, step=mark.step))
    elif step and step.token == claim.token and not step.finished_at:
        if mark.action is StepAction.FINISH:
            steps[key] = step._replace(finished_at=now, result_json=mark.text)
            events.append(claim.event(now, Kind.STEP_FINISHED, step=mark.step))
        else:
            del steps[key]
            events.append(claim.event(now, Kind.STEP_FAILED, step=mark.step, note=storable(mark.text, NOTE_LIMIT)))
    return StepReply(Permit.OK)


def _store(
    tx: Vendor, before: Mapping[_StepKey, StepRow], after: Mapping[_StepKey, StepRow], events: list[NewEvent]
) -> None:
    kept = {step.id for step in after.values()}
    tx.delete(Step, [step.id for step in before.values() if step.id not in kept])
    changed = {
        step.id: {"finished_at": step.finished_at, "result_json": step.result_json, "owner_left": step.owner_left}
        for key, step in after.items()
        if step.id and step != before[key]
    }
    new = [step for step in after.values() if not step.id]
    with tx.together():
        tx.update(Step, changed)
        tx.add(Step, {name: [getattr(step, name) for step in new] for name in StepRow._fields if name != "id"})
        tx.add_events(events)


def _evidence(tx: Vendor, late: Sequence[Mark]) -> list[LateOutcome]:
    """How each step ended, where that is not on record yet. A result is kept whole, for the job to resume with."""
    events = db.rows(Event).filter(job_id__in={mark.claim.job_id for mark in late}).exclude(step="")
    last = {(job, token, step): kind for job, token, step, kind in events.values_list("job", "token", "step", "kind")}
    evidence = []
    for mark in late:
        if last.pop((*mark.claim.id, mark.step), None) == Kind.STEP_STARTED:
            happened = mark.action is StepAction.FINISH
            said = "finished: it happened" if happened else f"did not happen: {mark.text}"
            note = storable(f"After its lease was lost, the worker reported that step {mark.step!r} {said}", NOTE_LIMIT)
            detail = (mark.text or "") if happened else ""
            event = mark.claim.event(tx.now, Kind.LATE_OUTCOME, step=mark.step, note=note, detail=detail)
            evidence.append(LateOutcome(event, happened))
    return evidence
