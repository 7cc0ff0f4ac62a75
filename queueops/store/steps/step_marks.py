"""Store what attempts say about their steps. Each mark may be written again after a commit whose answer was lost."""

import json
from collections.abc import Iterable, Mapping, Sequence

from queueops.models import Event, Job, Step
from queueops.rules.arguments import payloads
from queueops.rules.states import Kind
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import db
from queueops.store.attempts import contradictions, late_outcomes
from queueops.store.attempts.late_outcomes import LateOutcome
from queueops.store.attempts.leases import holds_lease
from queueops.store.records import JobRow, Mark, Permit, StepAction, StepReply
from queueops.store.steps import step_record, step_rows
from queueops.store.steps.step_play import Play
from queueops.store.steps.step_rows import StepKey, StepRow
from queueops.store.vendors.base import Vendor


def write(tx: Vendor, locked: Mapping[int, JobRow], marks: Sequence[Mark]) -> list[StepReply]:
    """Play the marks through in order, in memory, and then store the difference that they made."""
    if not marks:
        return []
    before = steps_of(tx, marks)
    play = _begin_play(tx, before, marks)
    records = step_record.read(tx, {mark.claim.job_id for mark in marks if mark.action is StepAction.RECALL})
    replies = []
    late = []
    for mark in marks:
        job_id = mark.claim.job_id
        if mark.action is StepAction.LIST_SECRETS and job_id in locked:
            # Even if the lease is lost, because a late outcome may quote the secrets too.
            list_secrets(tx, job_id, json.loads(mark.text or "[]"))
        if not holds_lease(tx, locked, mark.claim):
            replies.append(StepReply(Permit.LOST))
            if mark.action in (StepAction.FINISH, StepAction.UNDO):
                late.append(mark)
                step = play.steps.get((job_id, mark.step))
                if step and step.token == mark.claim.token:
                    play.steps[job_id, mark.step] = step._replace(owner_left=True)
        elif mark.action is StepAction.RECALL:
            replies.append(StepReply(Permit.OK, record=records[job_id]))
        elif mark.action is StepAction.RECALL_RESULTS:
            rows = step_rows.of_one_job(tx, job_id, json.loads(mark.text or "[]"))
            replies.append(step_record.results_of(rows))
        else:
            replies.append(play.reply_to(mark, locked[job_id].cancel_requested))
    _store(tx, before, play)
    if late:
        evidence = _evidence(tx, late)
        late_outcomes.record(evidence)
        contradictions.act_on(tx, evidence)
    return replies


def steps_of(tx: Vendor, marks: Sequence[Mark]) -> dict[StepKey, StepRow]:
    return step_rows.named(tx, sorted({(mark.claim.job_id, mark.step) for mark in marks}))


def rehearsal(job_id: int) -> Play:
    """A play of all the job's steps, for tests.

    Tests need the replies at once, and store the marks only when the handler has ended.
    """
    tx = db.vendor()
    found = step_rows.of_jobs(tx, [job_id])
    limited = [step for step in found if step.kind is not None]
    still_open = [step for step in found if not step.finished_at]
    return Play(
        now=tx.now,
        steps={(job_id, step.name): step for step in found},
        counts={job_id: len(limited)},
        reported_done=_reported_done(still_open),
    )


def list_secrets(tx: Vendor, job_id: int, secrets: Iterable[str]) -> None:
    """Add these secrets to those that the meta of this locked job lists."""
    meta = db.rows(Job).select_for_update().values_list("meta_json", flat=True).get(id=job_id)
    tx.update(Job, {job_id: {"meta_json": payloads.listing_secrets(meta, secrets)}})


def _begin_play(tx: Vendor, before: Mapping[StepKey, StepRow], marks: Sequence[Mark]) -> Play:
    """Read what the replies to these marks depend on, besides the steps themselves."""
    reaching_jobs = {mark.claim.job_id for mark in marks if mark.action is StepAction.REACH}
    counts = step_rows.count_limited(tx, reaching_jobs)
    restarting_keys = {(mark.claim.job_id, mark.step) for mark in marks if mark.action is StepAction.RESTART}
    restarting = [before[key] for key in restarting_keys if key in before]
    return Play(now=tx.now, steps=dict(before), counts=counts, reported_done=_reported_done(restarting))


def _reported_done(steps: Iterable[StepRow]) -> set[int]:
    """The ids of the steps that happened, by what their former owners reported after losing their leases."""
    ids = [step.id for step in steps]
    if not ids:
        return set()
    reports = late_outcomes.of_steps(list(db.rows(Step).filter(id__in=ids)))
    return {step_id for step_id, report in reports.items() if report.happened}


def _store(tx: Vendor, before: Mapping[StepKey, StepRow], play: Play) -> None:
    kept = {step.id for step in play.steps.values()}
    tx.delete(Step, [step.id for step in before.values() if step.id not in kept])
    with tx.together():
        step_rows.update(tx, [step for key, step in play.steps.items() if step.id and step != before[key]])
        step_rows.add(tx, [step for step in play.steps.values() if not step.id])
        tx.add_events(play.events)


def _evidence(tx: Vendor, late: Sequence[Mark]) -> list[LateOutcome]:
    """How each step ended, where that is not on record yet. A result is kept whole, for the job to resume with."""
    events = db.rows(Event).filter(job_id__in={mark.claim.job_id for mark in late}).exclude(step="")
    last_kinds = {}
    for job_id, token, step, kind in events.values_list("job", "token", "step", "kind"):
        last_kinds[job_id, token, step] = kind
    evidence = []
    for mark in late:
        last_kind = last_kinds.pop((mark.claim.job_id, mark.claim.token, mark.step), None)
        if last_kind == Kind.STEP_STARTED:
            evidence.append(_late_outcome(mark, tx.now))
    return evidence


def _late_outcome(mark: Mark, now: int) -> LateOutcome:
    happened = mark.action is StepAction.FINISH
    if happened:
        said = "finished: it happened"
        detail = mark.text or ""
    else:
        said = f"did not happen: {mark.text}"
        detail = ""
    note = storable(f"After its lease was lost, the worker reported that step {mark.step!r} {said}", NOTE_LIMIT)
    event = mark.claim.event(now, Kind.LATE_OUTCOME, step=mark.step, note=note, detail=detail)
    return LateOutcome(event, happened)
