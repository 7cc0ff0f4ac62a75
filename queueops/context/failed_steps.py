"""The steps of one attempt that have failed and left nothing behind, and whether a later attempt tries them again.

A handler that goes on to another step after such a failure may be making up for it, as by charging a wallet instead of
a card. So the failure is *kept*, and later attempts meet it again. It is *released* if the handler raises it after all.
"""

import json
from dataclasses import dataclass

from queueops.context import kept_errors
from queueops.context.base import Link
from queueops.exceptions import Retry, Snooze
from queueops.rules.failures import errors
from queueops.store.records import Mark, StepAction


@dataclass
class _Failure:
    mark: Mark
    error: Exception | None  # None: a checkpoint that the handler cancelled, as asyncio.wait_for does
    seconds: float = 0  # for which it had run by then
    is_kept: bool = False
    was_handled_by_a_step: bool = False  # one that started in the `except` block

    def described(self) -> str:
        if self.error is None:
            return json.dumps({"cancelled_after": self.seconds})
        return kept_errors.describe(self.error)


class FailedSteps:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._failures: list[_Failure] = []

    def add(self, mark: Mark, error: Exception | None, *, seconds: float = 0, is_kept: bool = False) -> None:
        self._failures.append(_Failure(mark, error, seconds, is_kept))

    def errors(self) -> list[Exception | None]:
        return [failure.error for failure in self._failures]

    def handled(self, exception: BaseException | None) -> str | None:
        """A step starts while this exception is being handled. Returns the step that raised it, if one did."""
        if exception is None:
            return None
        for failure in self._failures:
            if failure.error is not None and errors.holds_this(exception, failure.error):
                failure.was_handled_by_a_step = True
                return failure.mark.step
        return None

    def keep(self) -> None:
        """The handler goes on to another step."""
        for failure in self._failures:
            if not failure.is_kept:
                failure.is_kept = True
                self._link.mark(failure.mark._replace(action=StepAction.KEEP_ERROR, text=failure.described()))

    def release(self, ending: Exception) -> list[str]:
        """The handler has ended in this exception. Returns the steps whose failures stand all the same."""
        kept = [failure for failure in self._failures if failure.is_kept]
        raised = [failure for failure in kept if failure.error is not None and _led_to(failure.error, ending)]
        # A handler that collects its errors raises one of them for all.
        alike = {type(failure.error).__qualname__ for failure in raised}
        standing = []
        for failure in kept:
            is_alike = failure.error is None or type(failure.error).__qualname__ in alike
            if failure in raised or (raised and is_alike and not failure.was_handled_by_a_step):
                self._link.mark(failure.mark._replace(action=StepAction.RELEASE_ERROR))
            else:
                standing.append(failure.mark.step)
        return standing


def _led_to(error: BaseException, ending: BaseException) -> bool:
    """Whether ``ending`` is the error, holds it, was raised ``from`` it, or answers it by asking for another try."""
    pending, seen = [ending], set()
    while pending:
        each = pending.pop()
        if each is error:
            return True
        if id(each) in seen:
            continue
        seen.add(id(each))
        if each.__cause__ is not None:
            pending.append(each.__cause__)
        if each.__context__ is not None and isinstance(each, Retry | Snooze):
            pending.append(each.__context__)
        if isinstance(each, BaseExceptionGroup):
            pending += each.exceptions
    return False
