"""Free the variables that a handler's errors keep alive.

A traceback holds its frames, and their variables often hold the error or the traceback, as a failed future does.
Only the garbage collector would undo that, and an idle process never runs it.
"""

import inspect
import traceback
from collections.abc import Iterable
from contextlib import suppress

_CAN_PAUSE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def free(errors: Iterable[BaseException | None]) -> None:
    """Take the tracebacks from these errors, and from those that they hold or came from."""
    pending = list(errors)
    seen = set()
    while pending:
        error = pending.pop()
        if error is None or id(error) in seen:
            continue
        seen.add(id(error))
        _clear_frames(error)
        BaseException.with_traceback(error, None)  # A frozen dataclass would refuse an assignment.
        pending += [error.__cause__, error.__context__]
        if isinstance(error, BaseExceptionGroup):
            pending += error.exceptions


def _clear_frames(error: BaseException) -> None:
    """``traceback.clear_frames`` would also close a generator or a task that has caught the error and goes on."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if not frame.f_code.co_flags & _CAN_PAUSE:
            with suppress(RuntimeError):  # It is still running.
                frame.clear()
