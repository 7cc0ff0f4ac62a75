"""What each mark does to a job's steps, and what the reply is. This module works in memory, and reads nothing."""

import json
from dataclasses import dataclass, field

from queueops.rules import workflows
from queueops.rules.states import Kind
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import Failure, StepKind
from queueops.store.records import Mark, NewEvent, Permit, StepAction, StepReply
from queueops.store.steps import waits
from queueops.store.steps.step_rows import StepKey, StepRow

_OK = StepReply(Permit.OK)


@dataclass
class Play:
    """Steps as the marks so far have left them, with the events that are yet to be stored."""

    now: int
    steps: dict[StepKey, StepRow]  # at least those that the marks name
    counts: dict[int, int] = field(default_factory=dict)  # by job, the steps that count against its limit
    reported_done: set[int] = field(default_factory=set)  # ids of steps that a late report says have happened
    events: list[NewEvent] = field(default_factory=list)

    def reply_to(self, mark: Mark, cancel_requested: bool = False) -> StepReply:
        if mark.action is StepAction.LIST_SECRETS:
            return _OK
        step = self.steps.get((mark.claim.job_id, mark.step))
        if step and step.came_early and mark.kind != StepKind.RECEIVE:
            step = None  # The sender has mistaken the name. The event of the send remains.
        if mark.action is StepAction.START:
            return self._start(mark, step, cancel_requested)
        if mark.action is StepAction.REACH:
            return self._reach(mark, step, cancel_requested)
        if mark.action is StepAction.SAVE:
            return self._save(mark, step)
        if mark.action in (StepAction.FAIL, StepAction.KEEP_ERROR, StepAction.RELEASE_ERROR):
            return self._failed(mark, step)
        if step is None or step.finished_at:
            return _OK
        if step.token == mark.claim.token:
            return self._close(mark, step)
        return self._checked(mark, step, cancel_requested)

    # context.once

    def _start(self, mark: Mark, step: StepRow | None, cancel_requested: bool) -> StepReply:
        claim = mark.claim
        if step and step.finished_at:
            return reply_of(step)
        if step:
            return _OK if step.token == claim.token else StepReply(Permit.LEFT_OPEN)
        if cancel_requested:
            return StepReply(Permit.CANCELLED)
        self._keep(self._new(mark)._replace(has_check=mark.has_check or None))
        self._note(mark, Kind.STEP_STARTED)
        return _OK

    def _close(self, mark: Mark, step: StepRow) -> StepReply:
        """Record how the attempt that started a step says it ended."""
        if mark.action is StepAction.FINISH:
            self._keep(step._replace(finished_at=self.now, result_json=mark.text))
            self._note(mark, Kind.STEP_FINISHED)
        elif mark.action is StepAction.UNDO:
            del self.steps[step.job_id, step.name]
            self._note(mark, Kind.STEP_FAILED, storable(mark.text, NOTE_LIMIT))
        elif mark.action is StepAction.DOUBT:
            return self._doubt(mark, step, mark.text or "")
        return _OK

    def _checked(self, mark: Mark, step: StepRow, cancel_requested: bool) -> StepReply:
        """Act on what a check has found out about a step that an earlier attempt left open."""
        if mark.action is StepAction.FOUND:
            self._keep(step._replace(finished_at=self.now, result_json=mark.text))
            self._note(mark, Kind.STEP_CHECKED, "Its check found that it had happened.", "happened")
        elif mark.action is StepAction.DOUBT:
            return self._doubt(mark, step, mark.text or "")
        elif mark.action is StepAction.RESTART:
            return self._restart(mark, step, cancel_requested)
        return _OK

    def _restart(self, mark: Mark, step: StepRow, cancel_requested: bool) -> StepReply:
        """Start a step again, unless its former owner has reported that it happened or may still be inside it."""
        said = "Its check found that it had not happened"
        if mark.text:
            said += f" ({mark.text})"
        if step.id in self.reported_done:
            return self._doubt(mark, step, f"{said}, but worker {step.worker} has reported that it did.")
        if not step.owner_left:
            return self._doubt(mark, step, f"{said}, but worker {step.worker} is not known to have stopped.")
        del self.steps[step.job_id, step.name]
        self._note(mark, Kind.STEP_CHECKED, storable(f"{said}.", NOTE_LIMIT), "not_happened")
        return self._start(mark, None, cancel_requested)

    def _doubt(self, mark: Mark, step: StepRow, why: str) -> StepReply:
        if step.has_check:  # Otherwise this mark has been written before.
            self._keep(step._replace(has_check=None))
            self._note(mark, Kind.STEP_CHECKED, storable(why, NOTE_LIMIT), "unknown")
        return StepReply(Permit.REFUSED, why)

    # The other calls

    def _reach(self, mark: Mark, step: StepRow | None, cancel_requested: bool) -> StepReply:
        claim = mark.claim
        if step is None:
            if cancel_requested:
                return StepReply(Permit.CANCELLED)
            if self.counts[claim.job_id] >= workflows.MAX_STEPS:
                return StepReply(Permit.OVER_LIMIT)
            if mark.kind == StepKind.ITERATE:
                self._keep(self._new(mark))
                self._note(mark, Kind.STEP_STARTED)
                return _OK
            if mark.kind not in (StepKind.RECEIVE, StepKind.SUSPEND):
                return _OK  # The step's row is added with its result, or with its batch.
            time, delay = json.loads(mark.text or "[null, null]")
            until = time if delay is None else self.now + delay
            step = self._keep(self._new(mark)._replace(until=until))
        elif step.came_early:
            step = self._keep(step._replace(token=claim.token, worker=claim.worker, call_json=mark.call.encoded()))
        if not step.finished_at and step.until is not None and step.until <= self.now:
            ending = waits.time_is_up(step)
            step = self._keep(ending.finished(self.now))
            self.events.append(ending.event(self.now))
        if step.finished_at or step.batch_id:
            return reply_of(step)
        if step.kind == StepKind.ITERATE and not step.paused_at:
            return _OK
        return StepReply(Permit.WAIT)

    def _save(self, mark: Mark, step: StepRow | None) -> StepReply:
        if step is None:
            self._keep(self._new(mark)._replace(finished_at=self.now, result_json=mark.text))
            self._note(mark, Kind.CHECKPOINT)
        elif step.kind == StepKind.ITERATE and not step.finished_at:
            self._keep(step._replace(finished_at=self.now, result_json=mark.text))
            self._note(mark, Kind.STEP_FINISHED)
        return _OK

    def _failed(self, mark: Mark, step: StepRow | None) -> StepReply:
        has_cursor = mark.kind == StepKind.ITERATE
        if mark.action is StepAction.FAIL:
            self._note(mark, Kind.STEP_FAILED, storable(mark.text, NOTE_LIMIT), mark.kind or "")
        elif mark.action is StepAction.KEEP_ERROR and (step is None or (has_cursor and not step.finished_at)):
            failed = step or self._new(mark)
            self._keep(failed._replace(finished_at=self.now, failure=Failure.KEPT.value, result_json=mark.text))
        elif mark.action is StepAction.RELEASE_ERROR and step and step.failure == Failure.KEPT:
            if has_cursor:
                self._keep(step._replace(finished_at=None, failure=None, result_json=None))
            else:
                del self.steps[step.job_id, step.name]
        return _OK

    def _new(self, mark: Mark) -> StepRow:
        claim = mark.claim
        if mark.kind and claim.job_id in self.counts:
            self.counts[claim.job_id] += 1
        return StepRow(
            id=0,
            job_id=claim.job_id,
            name=mark.step,
            token=claim.token,
            worker=claim.worker,
            started_at=self.now,
            kind=mark.kind,
            call_json=mark.call.encoded(),
        )

    def _keep(self, step: StepRow) -> StepRow:
        self.steps[step.job_id, step.name] = step
        return step

    def _note(self, mark: Mark, kind: Kind, note: str = "", detail: str = "") -> None:
        self.events.append(mark.claim.event(self.now, kind, step=mark.step, note=note, detail=detail))


def reply_of(finished: StepRow) -> StepReply:
    result = str(finished.batch_id) if finished.batch_id else finished.result_json
    return StepReply(Permit.FAILED_BEFORE if finished.failure else Permit.DONE_BEFORE, result)
