"""What a handler's exception asks for, given its task's ``retry_on`` and ``discard_on``."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from typing import NamedTuple

from queueops.exceptions import Discard, GiveUp, InvalidJob, PermanentError, Retry
from queueops.rules import options
from queueops.rules.failures.endings import Ending

Kinds = tuple[type[BaseException], ...]


class _Wish(IntEnum):
    """What one exception asks for. In an exception group, the wish that comes last here wins."""

    EXPECTED = auto()
    RETRIED = auto()
    NOT_RETRIED = auto()
    RETRY = auto()
    GIVE_UP = auto()
    PERMANENT = auto()


_RAISED_ON_PURPOSE = {
    PermanentError: _Wish.PERMANENT,
    GiveUp: _Wish.GIVE_UP,
    Retry: _Wish.RETRY,
    Discard: _Wish.EXPECTED,
}
_ENDINGS = {
    _Wish.EXPECTED: Ending.DISCARDED,
    _Wish.RETRIED: Ending.ERROR,
    _Wish.NOT_RETRIED: Ending.HOPELESS,
    _Wish.RETRY: Ending.ERROR,
    _Wish.GIVE_UP: Ending.HOPELESS,
    _Wish.PERMANENT: Ending.PERMANENT,
}


class ErrorRules(NamedTuple):
    retry_on: Kinds = (BaseException,)
    discard_on: Kinds = ()

    @property
    def on_timeout(self) -> str | None:
        """The value of ``Policy.on_timeout``.

        A timeout counts as ``TimeoutError``, although a handler that is killed raises nothing.
        """
        if issubclass(TimeoutError, self.discard_on):
            return "discard"
        return None if issubclass(TimeoutError, self.retry_on) else "dead"

    def ending(
        self,
        error: BaseException,
        retried_by_steps: Sequence[BaseException] = (),
        discarded_by_steps: Sequence[BaseException] = (),
    ) -> Ending:
        """How an attempt ends that has raised ``error``.

        The two sequences hold the errors that a step's own ``retry_on`` or ``discard_on`` has matched.
        """
        retried = set(map(id, retried_by_steps))
        discarded = set(map(id, discarded_by_steps))
        return _ENDINGS[max(self._wish(path, retried, discarded) for path in _paths(error))]

    def _wish(self, path: Sequence[BaseException], retried_ids: set[int], discarded_ids: set[int]) -> _Wish:
        for kind, wish in _RAISED_ON_PURPOSE.items():
            if any(isinstance(each, kind) for each in path):
                return wish
        if any(isinstance(each, self.discard_on) or id(each) in discarded_ids for each in path):
            return _Wish.EXPECTED
        retried = any(isinstance(each, self.retry_on) or id(each) in retried_ids for each in path)
        return _Wish.RETRIED if retried else _Wish.NOT_RETRIED


def holds(error: BaseException, kind: type[Exception] | Kinds) -> bool:
    """Whether the error is of this kind, or is a group that holds one, as a TaskGroup raises."""
    return any(isinstance(each, kind) for path in _paths(error) for each in path)


def holds_this(error: BaseException, wanted: BaseException) -> bool:
    return any(each is wanted for path in _paths(error) for each in path)


def behind(error: BaseException) -> BaseException:
    """The error that says what went wrong. ``Retry`` does not, nor does a ``GiveUp`` or the like without a message."""
    seen = set()
    while isinstance(error, tuple(_RAISED_ON_PURPOSE)) and id(error) not in seen:
        seen.add(id(error))
        context = None if error.__suppress_context__ else error.__context__
        earlier = error.__cause__ or context
        says_what_went_wrong = error.args and not isinstance(error, Retry)
        if earlier is None or says_what_went_wrong:
            break
        error = earlier
    return error


def retry_delay(error: BaseException) -> float | None:
    """The longest delay that a ``Retry`` in the error asks for."""
    asked = []
    for *_, member in _paths(error):
        if isinstance(member, Retry):
            with suppress(InvalidJob):  # A subclass may have put anything there, and the worker must be able to add it.
                asked.append(options.duration("after", getattr(member, "after", None)))
    return max(asked, default=None)


def _paths(error: BaseException) -> Iterator[tuple[BaseException, ...]]:
    """Each exception that is no group, after the groups that hold it."""
    pending: list[tuple[BaseException, ...]] = [(error,)]
    while pending:
        path = pending.pop()
        last = path[-1]
        if isinstance(last, BaseExceptionGroup):
            pending += [(*path, member) for member in last.exceptions]
        else:
            yield path
