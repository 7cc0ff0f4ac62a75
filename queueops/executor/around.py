"""Enter and leave each middleware's ``around``."""

import contextvars
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from queueops.context import Context
from queueops.declare import Task
from queueops.exceptions import PermanentError, UncertainOutcome
from queueops.registry import middleware
from queueops.rules.errors import holds

logger = logging.getLogger("queueops.executor")


def enter(task: Task[..., Any], context: Context) -> ExitStack:
    """The first listed is outermost. If one raises, those outside it are left with its error."""
    with ExitStack() as stack:
        for path, around in middleware.installed().around:
            manager = around(task, context)
            if not isinstance(manager, AbstractContextManager):
                raise TypeError(f"{path}.around must return a context manager, not a {type(manager).__name__}.")
            stack.enter_context(_hiding_nothing(path, manager))
        return stack.pop_all()


class LeftElsewhere:
    """Middleware that was entered in a handler's thread, and is left on the event loop.

    A context variable can only be reset in the ``contextvars.Context`` in which it was set.
    """

    def __init__(self, stack: ExitStack, scope: contextvars.Context) -> None:
        self._stack, self._scope = stack, scope

    def __enter__(self) -> None:
        pass

    def __exit__(self, *raised: Any) -> None:
        self._scope.run(self._stack.__exit__, *raised)


@contextmanager
def _hiding_nothing(path: str, manager: AbstractContextManager[object]) -> Iterator[None]:
    """A middleware may raise another exception in place of the handler's, but not swallow it or undo a quarantine."""
    inner: BaseException | None = None
    try:
        with manager:
            try:
                yield
            except BaseException as error:
                inner = error
                raise
    except BaseException as error:
        if inner is None or error is inner or not holds(inner, (UncertainOutcome, PermanentError)):
            raise
        logger.exception("The middleware %s failed while its job was being quarantined.", path)
    if inner is not None:
        raise inner
