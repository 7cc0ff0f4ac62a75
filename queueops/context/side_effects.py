"""``context.once``: a side effect that is never repeated silently."""

import asyncio
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from queueops.context.base import inside_step
from queueops.context.steps import Replaces, Steps
from queueops.exceptions import Discard, GiveUp, InvalidJob, NotHappened, PermanentError, StepError, UncertainOutcome
from queueops.rules.arguments import payloads
from queueops.rules.declarations import ExceptionTypes
from queueops.rules.failures import errors
from queueops.rules.failures.endings import CANCELLED, LEASE_LOST
from queueops.rules.text import message_of
from queueops.store.records import Mark, Permit, StepAction, StepReply

Check = Callable[[], Any]

_STOPPED_BEFORE = "The handler was stopped just before the step."
_WANT_NO_REPEAT = (UncertainOutcome, PermanentError, GiveUp, Discard)


class SideEffects(Steps):
    def once(
        self,
        name: str,
        fn: Callable[[], Any],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Check | None = None,
        replaces: Replaces = None,
    ) -> Any:
        mark = self._before_once(name, fn, check)
        discard_on = _exception_types("discard_on", discard_on)
        harmless = _exception_types("retry_on", retry_on) + discard_on
        with self._step(mark, replaces) as start, self._under_way(start.step), self._discarding(discard_on):
            reply = self._recalled(start) or self._enter(start)
            if reply.permit is Permit.LEFT_OPEN:
                try:
                    found = check and check()
                except Exception as error:
                    finding = self._finding(start, error)
                else:
                    finding = self._finding(start, found)
                reply = self._after_check(finding, self._enter(finding))
            if reply.permit is not Permit.OK:
                return self._stored_result(start, reply)
            with self._inside_step(start, harmless):
                value = fn()
            if inspect.iscoroutine(value):
                value.close()
                self._undo(start, "It returned a coroutine, which never ran.")
                raise StepError(f"Step {name!r} returned a coroutine; use `await context.aonce(...)`.")
            finish = self._finish(start, value)
            return self._left(finish, self._reply(self._send_ending(finish)))

    async def aonce(
        self,
        name: str,
        fn: Callable[[], Any],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Check | None = None,
        replaces: Replaces = None,
    ) -> Any:
        mark = self._before_once(name, fn, check)
        discard_on = _exception_types("discard_on", discard_on)
        harmless = _exception_types("retry_on", retry_on) + discard_on
        async with self._astep(mark, replaces) as start:
            with self._under_way(start.step), self._discarding(discard_on):
                return await self._aonce(start, fn, harmless, check)

    def ask_no_check(self, why: str) -> None:
        """Leave the steps that are open to a person."""
        self.can_check = False
        while self._to_be_checked:
            self.link.mark(self._to_be_checked.pop()._replace(action=StepAction.DOUBT, text=why))

    async def _aonce(self, start: Mark, fn: Callable[[], Any], harmless: errors.Kinds, check: Check | None) -> Any:
        reply = await self._arecalled(start) or await self._aenter(start)
        if reply.permit is Permit.LEFT_OPEN:
            try:
                found = check and await self._acall(check)
            except Exception as error:
                finding = self._finding(start, error)
            else:
                finding = self._finding(start, found)
            reply = self._after_check(finding, await self._aenter(finding))
        if reply.permit is not Permit.OK:
            return self._stored_result(start, reply)
        with self._inside_step(start, harmless):
            value = await self._acall(fn)
        finish = self._finish(start, value)
        return self._left(finish, await self._areply(self._send_ending(finish)))

    def _before_once(self, name: str, fn: object, check: object) -> Mark:
        if not callable(fn):
            self._refuse_a_result(name, fn)
        if not (check is None or callable(check)):
            raise StepError(f"The check of step {name!r} must be a function, not its result.")
        return Mark(self.claim, StepAction.START, name, has_check=check is not None)

    def _refuse_a_result(self, name: str, result: object) -> NoReturn:
        """The handler has forgotten ``lambda:``, and so has made its call already. Each retry would make it again."""
        said = f"Step {name!r} needs a function, such as `lambda: charge(order)`, not its result."
        if inspect.iscoroutine(result):
            result.close()
            self._misfit(f"{said} That coroutine never ran.")
        self.step_error = StepError(f"{said} The call has probably happened, outside the step.")
        self.ask_no_check("Its check is not asked, because a call has happened outside its step.")
        raise self.step_error

    @contextmanager
    def _discarding(self, discard_on: errors.Kinds) -> Iterator[None]:
        try:
            yield
        except discard_on as error:
            self.discarded_by_steps.append(error)
            raise

    @contextmanager
    def _under_way(self, name: str) -> Iterator[None]:
        self.steps_under_way.add(name)
        outside = inside_step.get()
        inside_step.set(name)
        try:
            yield
        finally:
            inside_step.set(outside)
            self.steps_under_way.discard(name)

    def _enter(self, mark: Mark) -> StepReply:
        try:
            reply = self._reply_to(mark)
        except BaseException:
            self._undo(mark, _STOPPED_BEFORE)
            raise
        return self._entered(mark, reply)

    async def _aenter(self, mark: Mark) -> StepReply:
        try:
            reply = await self._areply_to(mark)
        except asyncio.CancelledError:
            self._undo(mark, _STOPPED_BEFORE)
            raise
        return self._entered(mark, reply)

    def _entered(self, mark: Mark, reply: StepReply) -> StepReply:
        if reply.permit in (Permit.LOST, Permit.CANCELLED):
            self.abort(LEASE_LOST if reply.permit is Permit.LOST else CANCELLED)
        if self.aborted and reply.permit is Permit.OK:
            self._undo(mark, _STOPPED_BEFORE)
        if self.abort_seen:
            self.check()
        return reply

    def _undo(self, mark: Mark, why: str) -> None:
        if mark.action in (StepAction.START, StepAction.RESTART):
            self.link.mark(mark._replace(action=StepAction.UNDO, text=why))

    def _finding(self, start: Mark, found: Any) -> Mark:
        """The mark for what a check has returned or raised."""
        if self.abort_seen:  # it may have given up halfway
            self.check()
        if isinstance(found, NotHappened):
            return start._replace(action=StepAction.RESTART, text=self.mask.cut(message_of(found), 500))
        if not start.has_check:
            doubt = "It has no check any more."
        elif isinstance(found, Exception):
            doubt = f"Its check raised {self._in_words(found)}"
        elif inspect.iscoroutine(found):
            found.close()
            doubt = "Its check returned a coroutine, which never ran; use `await context.aonce(...)`."
        else:
            try:
                result = payloads.encode_result(found)
            except InvalidJob as error:
                doubt = f"What its check returned cannot be stored: {self.mask.cut(str(error), 500)}"
            else:
                if json.loads(result):
                    return start._replace(action=StepAction.FOUND, text=result)
                # An empty answer is what `.exists()` and a search give when they have found nothing.
                doubt = (
                    f"Its check returned {json.loads(result)!r}, which does not tell whether it had happened. "
                    "A check must return the step's result, or raise NotHappened."
                )
        return start._replace(action=StepAction.DOUBT, text=doubt)

    def _after_check(self, finding: Mark, reply: StepReply) -> StepReply:
        if reply.permit is Permit.REFUSED:
            self.step_error = UncertainOutcome(reply.result)
            raise self.step_error
        return StepReply(Permit.DONE_BEFORE, finding.text) if finding.action is StepAction.FOUND else reply

    @contextmanager
    def _inside_step(self, start: Mark, harmless: errors.Kinds) -> Iterator[None]:
        """The ``harmless`` errors mean that the step did not happen."""
        try:
            yield
            if self.abort_seen:  # it may have given up halfway, so its return proves nothing
                self.check()
        except BaseException as error:
            if isinstance(error, harmless) and isinstance(error, Exception) and not self.abort_seen:
                self._note_failure(start._replace(action=StepAction.UNDO), error)
                self.retried_by_steps.append(error)
            else:
                self.can_check = start.has_check and (self.step_error is None or self.can_check)
                self.step_error = error
                self._to_be_checked += [start] * start.has_check
                if errors.holds(error, _WANT_NO_REPEAT):
                    self.ask_no_check(f"Its check is not asked, because the step raised {type(error).__name__}.")
                if isinstance(error, (Discard, *self.error_rules.discard_on)):
                    error.add_note(
                        f"The job is not discarded, because step {start.step!r} may have happened before this error. "
                        f"If it cannot have, write once(..., discard_on={type(error).__name__})."
                    )
            raise

    def _finish(self, start: Mark, value: Any) -> Mark:
        try:
            result = payloads.encode_result(value)
        except InvalidJob as error:
            result = None
            self.unstorable = InvalidJob(
                f"Step {start.step!r} happened, but what it returned cannot be stored: {error}"
            )
        self.list_secrets_in(result)
        return start._replace(action=StepAction.FINISH, text=result)

    def _left(self, finish: Mark, reply: StepReply) -> Any:
        self._stop_if_lost(reply)
        if self.unstorable:
            raise self.unstorable
        return self.given(json.loads(finish.text or "null"), finish.step)  # as a later attempt would get it


def _exception_types(option: str, given: Any) -> errors.Kinds:
    kinds = tuple(given) if isinstance(given, tuple | list | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise StepError(f"{option} takes exception types, not {given!r}.")
    return kinds
