"""An exception's traceback as Python prints it, in text that every database stores.

To format the frames, Python reads and parses their source, which costs more than all the rest of a failed job. One
fault tends to strike many jobs in the same place, so the formatted frames are kept. Messages never are.
"""

import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from queueops.rules.secrets.masks import Mask
from queueops.rules.text import ERROR_LIMIT, message_of, storable

_MOST_STACKS = 100
_CALLERS_OF_HANDLERS = ("queueops.executor.", "queueops.backend.", "queueops.celery.", "celery.app.trace")


class _Stack(traceback.StackSummary):
    """Frames that are formatted already."""

    def __init__(self, first: TracebackType | None) -> None:
        super().__init__(traceback.extract_tb(first))
        self._text = super().format()

    def format(self, **_: Any) -> list[str]:
        return self._text


_stacks: dict[tuple[object, ...], _Stack] = {}


def traceback_of(error: BaseException, mask: Mask) -> str:
    try:
        # Each part is cut alone, so that a huge message cannot push out the exception's type or the frames.
        text = "".join(mask.cut(part, ERROR_LIMIT // 2) for part in _parts(error))
    except BaseException:
        text = "".join(traceback.format_tb(error.__traceback__)) + f"{type(error).__name__}: "
        text += mask.cut(message_of(error), ERROR_LIMIT)
    return storable(text.rstrip(), ERROR_LIMIT)


def headline_of(error: BaseException, mask: Mask) -> str:
    """The error's type and the first line of its message.

    A group only says how many errors it has, so the first of them is used.
    """
    first, *others = _leaves(error)
    message = mask.cut(message_of(first), 300).strip().partition("\n")[0].rstrip()
    headline = storable(type(first).__name__, 100)
    if message:
        headline += f": {message}"
    if others:
        headline += f" (and {len(others):,} more)"
    return headline


def _leaves(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    while pending:
        error = pending.pop()
        if isinstance(error, BaseExceptionGroup):
            pending += reversed(error.exceptions)
        else:
            yield error


def _parts(error: BaseException) -> Iterator[str]:
    """Let Python lay out the exception, with its causes and members but no frames, and then give each its frames."""
    whole = traceback.TracebackException.from_exception(error, limit=0, compact=True)
    pending: list[tuple[Any, Any]] = [(whole, error)]
    while pending:
        shown, raised = pending.pop()
        if shown is None:
            continue
        shown.stack = _stack(raised.__traceback__)
        pending.append((shown.__cause__, raised.__cause__))
        pending.append((shown.__context__, raised.__context__))
        if shown.exceptions:
            pending += zip(shown.exceptions, raised.exceptions, strict=True)
    return whole.format()


def _stack(first: TracebackType | None) -> _Stack:
    first = _from_the_handler(first)
    key = tuple(_places(first))
    stack = _stacks.get(key)
    if stack is None:
        if len(_stacks) >= _MOST_STACKS:
            _stacks.clear()
        stack = _stacks[key] = _Stack(first)
    return stack


def _from_the_handler(first: TracebackType | None) -> TracebackType | None:
    """The traceback without our frames that only call the handler. Those stay if the error arose in them."""
    entry = first
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_CALLERS_OF_HANDLERS):
        entry = entry.tb_next
    return entry or first


def _places(entry: TracebackType | None) -> Iterator[object]:
    while entry:
        code = entry.tb_frame.f_code
        yield code.co_filename, code.co_name, entry.tb_lineno, entry.tb_lasti
        entry = entry.tb_next
