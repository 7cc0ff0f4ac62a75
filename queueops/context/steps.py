"""What the named calls share: whether one may start, how it meets the job's record, and when it gives its result."""

import functools
import json
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from queueops.context import kept_errors, misfits
from queueops.context.base import Link, this_thread_and_task
from queueops.context.failed_steps import FailedSteps
from queueops.context.holding import Hold, Holding, a_task_waits_for_a_lock
from queueops.context.replay import Replay
from queueops.context.suspending import let_other_tasks_run
from queueops.exceptions import StepError, UncertainOutcome
from queueops.rules import options
from queueops.rules.requests import Request
from queueops.rules.step_calls import StepCall
from queueops.rules.text import message_of
from queueops.rules.workflows import WAITS, StepKind
from queueops.store.jobs import enqueue_guard
from queueops.store.records import Claim, Mark, Permit, StepAction, StepRecord, StepReply

Replaces = str | Sequence[str] | None

_STALLED_AFTER = 0.25  # seconds in which no step moves
_THREAD_HEAD_START = 0.005  # seconds for the thread that got the last result to pass it on

# The innermost named call around the running code. Empty between steps, and None in a thread that the handler started.
_enclosing_step: ContextVar[str | None] = ContextVar("queueops_enclosing_step", default=None)
_beginning_a_replay = threading.Lock()


class _Call(NamedTuple):
    """A named call that has been checked."""

    mark: Mark  # with the name under which this job knows the step
    name: str  # in the code
    former_names: Sequence[str] | None  # what `replaces` says

    @property
    def is_said_to_be_new(self) -> bool:
        return self.former_names is not None and not self.former_names


class Steps(Holding):
    passed_a_wait = False  # for the first time, and without suspending
    _replay: Replay | None = None
    _recalling: Future[StepReply] | None = None
    _handler_runs_in: tuple[int, object] | None = None
    _handlers_own_step = ""  # the named call that the handler's own thread or task is inside
    _iterating_in: str | None = None
    _enqueued_outside_steps: str | None = None  # a task, if this attempt has
    _last_result_at = 0.0
    _holds_progress = False  # The last report comes from code that is being run again, and has not been sent.
    _tries_a_step_again = False  # This attempt has reached a step that failed in an earlier one.
    _is_past_a_failure = False  # Such a step has now succeeded, so new steps after it are expected, and are no renames.

    def __init__(self, claim: Claim, link: Link) -> None:
        super().__init__(claim, link)
        self._failed_steps = FailedSteps(link)
        # New checkpoints that may be stored ones renamed, each with its result once it has one. They have no effect, so
        # they run. But they are stored, and acted on, only when the handler has reached all the stored ones.
        self._doubtful: dict[str, Mark | None] = {}

    # For the code that runs the handler

    @property
    def resumes(self) -> bool:
        """Whether the job goes on after a wait. Call ``recall`` before its handler then.

        The first thing to need the record may be an enqueue inside a transaction, which on SQLite blocks the worker.
        """
        return self.claim.has_waited and not self.claim.first

    def recall(self) -> Replay:
        if self._replay is None and not self.claim.first:
            return self._begin_replay(self._reply_to(Mark(self.claim, StepAction.RECALL, "")))
        return self._begin_replay(None)

    async def arecall(self) -> Replay:
        if self._replay is None and not self.claim.first:
            # Steps that start side by side share one request.
            self._recalling = self._recalling or self.link.mark(Mark(self.claim, StepAction.RECALL, ""))
            return self._begin_replay(await self._areply(self._recalling))
        return self._begin_replay(None)

    @contextmanager
    def running_handler(self) -> Iterator[None]:
        self._handler_runs_in = this_thread_and_task()
        _enclosing_step.set("")
        guarding = enqueue_guard.guard.set(self._refuse_a_repeated_enqueue)
        try:
            yield
            if self._holds_progress:  # A deploy may have removed the wait that it was held for.
                super()._send_progress()
            self._refuse_while_in_doubt()
        except Exception as error:
            standing = self._failed_steps.release(error)
            if standing and not self.misuse:
                error.add_note(misfits.failures_that_stand(standing))
            raise
        finally:
            enqueue_guard.guard.reset(guarding)

    def _send_progress(self) -> None:
        """Code that is being run again reports old numbers, which would move a bar back."""
        self._holds_progress = bool(self.resumes and self._replay and self._replay.is_catching_up())
        if not self._holds_progress:
            super()._send_progress()

    # One named call, from its start to its result

    @contextmanager
    def _step(self, mark: Mark, replaces: Replaces) -> Iterator[Mark]:
        with self._leaving():
            call = self._checked(mark, replaces)
            if self.claim.first and not call.mark.call.concurrent:  # There is no record, and no order to keep.
                with self._entered_step(call):
                    yield call.mark
                return
            replay = self.recall()
            call = self._found_in(replay, call)
            with self._keeping_its_place(replay, call):
                self._wait_out(self._hold_if_new(replay, call))
                try:
                    with self._entered_step(call):
                        yield call.mark
                except Exception:
                    self._take_turn(replay, call, has_failed=True)
                    raise
                self._take_turn(replay, call, has_failed=False)

    @asynccontextmanager
    async def _astep(self, mark: Mark, replaces: Replaces) -> AsyncIterator[Mark]:
        async with self._aleaving(is_wait=mark.kind in WAITS):
            call = self._checked(mark, replaces)
            replay = await self.arecall()
            call = self._found_in(replay, call)
            with self._keeping_its_place(replay, call):
                await self._await_out(self._hold_if_new(replay, call))
                try:
                    with self._entered_step(call):
                        yield call.mark
                except Exception:
                    await self._atake_turn(replay, call, has_failed=True)
                    raise
                await self._atake_turn(replay, call, has_failed=False)

    def _checked(self, mark: Mark, replaces: Replaces) -> _Call:
        self.check()
        name = options.name("A step's name", mark.step, 100)
        former_names = _former_names(name, replaces)
        self.list_secrets_in(name)
        self._refuse_if_suspended(name)
        if self.misuse:
            raise self.misuse
        self._refuse_here(name)
        self._use_name(name)
        return _Call(mark._replace(step=name, call=self._described(mark.call)), name, former_names)

    def _refuse_here(self, name: str) -> None:
        if self.step_error is not None or self.unstorable:
            raise UncertainOutcome(f"Step {name!r} cannot start: an earlier step did not end cleanly.")
        if self._iterating_in:
            self._misfit(misfits.step_while_iterating(name, self._iterating_in))
        if self.atomic:
            raise StepError(f"Step {name!r} cannot run in a task with atomic=True, whose transaction may roll back.")
        if obstacle := self.link.obstacle_to_steps():
            raise StepError(f"Step {name!r} cannot start: {obstacle}")
        is_on_a_loop = this_thread_and_task()[1] is not None  # where Django allows no transaction
        if not is_on_a_loop and self.link.in_transaction():
            raise StepError(
                f"Step {name!r} cannot start inside a transaction: a rollback would undo its writes, and leave it on "
                "record as done. Call it outside of atomic(), or put atomic() inside its function."
            )

    def _use_name(self, name: str) -> None:
        if name in self.step_names:
            raise StepError(f"The step name {name!r} is used twice in one attempt; give each step its own name.")
        self.step_names.add(name)

    def _step_around(self) -> str | None:
        inside = _enclosing_step.get()
        return (self._handlers_own_step if inside is None else inside) or None

    def _described(self, call: StepCall) -> StepCall:
        inside = self._step_around()
        handling = self._failed_steps.handled(sys.exception())
        concurrent = self._handler_runs_in not in (None, this_thread_and_task())
        return call._replace(inside=inside, handling=handling, concurrent=concurrent)

    @contextmanager
    def _entered_step(self, call: _Call) -> Iterator[None]:
        mark = call.mark
        self._failed_steps.keep()
        outside = _enclosing_step.get()
        _enclosing_step.set(mark.step)
        if not mark.call.concurrent:
            self._handlers_own_step = mark.step
        try:
            yield
        finally:
            _enclosing_step.set(outside)
            if not mark.call.concurrent:
                self._handlers_own_step = outside or ""

    # The record

    def _begin_replay(self, reply: StepReply | None) -> Replay:
        if reply:
            self._stop_if_lost(reply)
        with _beginning_a_replay:
            self._replay = self._replay or Replay((reply and reply.record) or StepRecord())
        return self._replay

    def _found_in(self, replay: Replay, call: _Call) -> _Call:
        mark = call.mark
        name = replay.stored_name(call.name, call.former_names or ())
        if name != call.name:
            self._use_name(name)
        stored = replay.stored.get(name)
        if stored and stored.kind != mark.kind:
            self._misfit(misfits.another_kind(name, stored.kind, mark.kind))
        child = stored.call.child if stored and name not in (call.former_names or ()) else None
        if child and mark.call.child and (differences := child.differences(mark.call.child)):
            self._misfit(misfits.another_child(name, differences))
        replay.reach(name, is_said_to_be_new=call.is_said_to_be_new)
        replay.excuse(call.former_names or ())
        if mark.kind == StepKind.ITERATE:
            self._holds_progress = False  # Its own count is newer.
        elif self._holds_progress:
            self._send_progress()
        self._moved_at = time.monotonic()
        self._tries_a_step_again |= replay.has_failed_before(name)
        if stored and not mark.call.concurrent:
            self._is_past_a_failure = False
        if self._doubtful and not replay.expected(StepKind.CHECKPOINT):
            for save in filter(None, self._doubtful.values()):
                self.link.mark(save)
            self._doubtful.clear()
        return call._replace(mark=mark._replace(step=name))

    def _recalled(self, mark: Mark) -> StepReply | None:
        """What an earlier attempt has stored of the step. None: the store must be asked."""
        page = self._page_with(mark)
        return self._from_page(mark, self._reply(page)) if page else self._from_record(mark)

    async def _arecalled(self, mark: Mark) -> StepReply | None:
        page = self._page_with(mark)
        return self._from_page(mark, await self._areply(page)) if page else self._from_record(mark)

    def _page_with(self, mark: Mark) -> Future[StepReply] | None:
        return self._replay.large_results.page_with(mark, self.link) if self._replay else None

    def _from_page(self, mark: Mark, page: StepReply) -> StepReply | None:
        self._stop_if_lost(page)
        return page.recalled.get(mark.step) if page.recalled else None

    def _from_record(self, mark: Mark) -> StepReply | None:
        stored = self._replay.stored.get(mark.step) if self._replay else None
        return stored.reply if stored else None

    def _hold_if_new(self, replay: Replay, call: _Call) -> Hold | None:
        """A new step must not start while it might be a stored one under another name."""
        mark = call.mark
        stored = replay.stored.get(mark.step)
        has_no_effect = mark.kind == StepKind.CHECKPOINT or (stored and (stored.is_finished or stored.kind in WAITS))
        if not has_no_effect:
            self._refuse_while_in_doubt()
        all_reached = replay.all_reached(mark.kind)
        is_accounted_for = call.is_said_to_be_new or self._is_past_a_failure or not replay.is_new(mark.step)
        if all_reached is None or is_accounted_for:
            return None
        if mark.kind == StepKind.CHECKPOINT and not mark.call.concurrent:
            self._doubtful[mark.step] = None
            return None

        def reconsider(still_for: float, is_out_of_patience: bool) -> None:
            if is_out_of_patience and (unreached := replay.expected(mark.kind)):
                self._misfit(misfits.new_before_stored(call.name, mark.kind, unreached))

        others_may_reach_them = mark.call.concurrent or any(step.call.concurrent for step in replay.expected(mark.kind))
        if not others_may_reach_them:
            reconsider(0, True)
        return Hold(all_reached, reconsider)

    def _refuse_while_in_doubt(self) -> None:
        if self._replay and self._doubtful and not self.suspension:
            unreached = self._replay.expected(StepKind.CHECKPOINT)
            self._misfit(misfits.new_before_stored(next(iter(self._doubtful)), StepKind.CHECKPOINT, unreached))

    def _refuse_a_repeated_enqueue(self, request: Request) -> None:
        inside = self._step_around()
        wait = self._replay.wait_ahead(inside) if self._replay else None
        if self.suspension and self.suspension_raised and not inside:  # as in a `finally` block
            wait = self.suspension.step
        if wait is not None:
            self._misfit(misfits.repeated_enqueue(request.task, wait))
        if not inside:
            self._enqueued_outside_steps = request.task

    def _misfit(self, said: str) -> NoReturn:
        self.misuse = self.misuse or StepError(said)
        raise self.misuse

    # The order of results

    def _send_ending(self, mark: Mark) -> Future[StepReply]:
        """Have it stored how a step has ended. Results are handed out in that same order."""
        if not (self._replay and _takes_turns(mark)):
            return self.link.mark(mark)
        with self._replay.order.lock:
            self._replay.order.join(mark.step)
            return self.link.mark(mark)

    @contextmanager
    def _keeping_its_place(self, replay: Replay, call: _Call) -> Iterator[None]:
        try:
            yield
        finally:
            replay.order.leave(call.mark.step)

    def _take_turn(self, replay: Replay, call: _Call, *, has_failed: bool) -> None:
        if _takes_turns(call.mark):
            self._wait_out(self._hold_for_turn(replay, call))
            time.sleep(max(self._last_result_at + _THREAD_HEAD_START - time.monotonic(), 0))
        self._hand_out(replay, call, has_failed)

    async def _atake_turn(self, replay: Replay, call: _Call, *, has_failed: bool) -> None:
        if _takes_turns(call.mark):
            await self._await_out(self._hold_for_turn(replay, call))
            await let_other_tasks_run()
        self._hand_out(replay, call, has_failed)

    def _hand_out(self, replay: Replay, call: _Call, has_failed: bool) -> None:
        mark = call.mark
        if _takes_turns(mark):
            self._refuse_if_suspended(call.name)
        self._last_result_at = self._moved_at = time.monotonic()
        if replay.has_failed_before(mark.step) and not has_failed:
            self._is_past_a_failure = True
        if mark.kind in WAITS and replay.is_new(mark.step) and not has_failed:
            self.passed_a_wait = True
        replay.end(mark.step, has_failed=has_failed)

    def _hold_for_turn(self, replay: Replay, call: _Call) -> Hold:
        name = call.mark.step
        stored = replay.stored.get(name)
        had_a_place = stored is not None and stored.ended is not None

        def reconsider(still_for: float, is_out_of_patience: bool) -> None:
            if still_for < _STALLED_AFTER:
                return
            # The missing steps may be waiting for the very thread or semaphore that this one holds.
            if self._tries_a_step_again or call.is_said_to_be_new or a_task_waits_for_a_lock():
                replay.stop_ordering_the_missing()
            elif is_out_of_patience and had_a_place and (missing := replay.missing_ahead_of(name)):
                self._misfit(misfits.out_of_order(call.name, missing))
            elif is_out_of_patience:
                replay.stop_ordering_the_missing()

        return Hold(replay.order.join(name), reconsider)

    # Steps that fail

    def _note_failure(self, mark: Mark, error: Exception | None, seconds: float = 0) -> None:
        """The step has failed, or was cancelled, and has left nothing behind. The handler may go on all the same."""
        if mark.step in self._doubtful:
            del self._doubtful[mark.step]  # It leaves no trace, so that the next attempt has the same doubt.
            return
        said = "The handler cancelled it." if error is None else self._in_words(error)
        self._send_ending(mark._replace(text=said))
        self._failed_steps.add(mark, error, seconds=seconds)

    def _stored_result(self, mark: Mark, reply: StepReply) -> Any:
        """Of a step that calls a function: return or raise what that did."""
        if reply.permit is Permit.DONE_BEFORE:
            return self.given(json.loads(reply.result or "null"), mark.step)
        error = kept_errors.rebuild(reply.result or "", functools.partial(_refuse_lost, weakref.ref(self), mark.step))
        self._failed_steps.add(mark, error, is_kept=True)
        if mark.kind is None:
            self.retried_by_steps.append(error)
        raise error

    def _in_words(self, error: Exception) -> str:
        return f"{type(error).__name__}: {self.mask.cut(message_of(error), 500)}"


def _refuse_lost(context: weakref.ref[Steps], step: str, what: str) -> NoReturn:
    """The context is held weakly, because a class keeps this, and only the garbage collector frees a class."""
    said = misfits.lost_error(step, what)
    if steps := context():
        steps._misfit(said)
    raise StepError(said)


def _takes_turns(mark: Mark) -> bool:
    return mark.call.concurrent and not mark.call.inside


def _former_names(name: str, replaces: Replaces) -> list[str] | None:
    if replaces is None:
        return None
    names = list(replaces) if isinstance(replaces, tuple | list) else [replaces]
    if not all(isinstance(each, str) and each for each in names):
        raise StepError(f"replaces of step {name!r} takes its former name, a tuple of them, or (), not {replaces!r}.")
    return [str(each) for each in names]
