"""Enter and leave each middleware's ``around``."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections

from queueops.context.inner import InnerContext
from queueops.declare import Task
from queueops.exceptions import PermanentError, UncertainOutcome
from queueops.registry import middleware
from queueops.rules.failures.errors import holds

logger = logging.getLogger("queueops.executor")


def enter(task: Task[..., Any], context: InnerContext) -> ExitStack:
    """The first listed is outermost. If one raises, those outside it are left with its error."""
    with ExitStack() as stack:
        for path, around in middleware.installed().around:
            manager = around(task, context.public)
            if not isinstance(manager, AbstractContextManager):
                raise TypeError(f"{path}.around must return a context manager, not a {type(manager).__name__}.")
            stack.enter_context(_hiding_nothing(path, manager, context))
        return stack.pop_all()


def needs_the_orm_thread() -> bool:
    """A project's middleware may keep its state on the database connection, as django-tenants does. Ours never does."""
    return any(not around.__module__.startswith("queueops.") for _, around in middleware.installed().around)


def aenter(task: Task[..., Any], context: InnerContext) -> AbstractAsyncContextManager[None]:
    """For an async handler."""
    return _in_the_orm_thread(task, context) if needs_the_orm_thread() else _on_the_loop(task, context)


@asynccontextmanager
async def _on_the_loop(task: Task[..., Any], context: InnerContext) -> AsyncIterator[None]:
    with enter(task, context):
        yield


@asynccontextmanager
async def _in_the_orm_thread(task: Task[..., Any], context: InnerContext) -> AsyncIterator[None]:
    """Each async job has a thread for its ``sync_to_async`` calls, which hand context variables back to the caller."""
    entered: list[tuple[contextvars.Context, ExitStack]] = []
    raised: list[BaseException] = []

    def go_in() -> list[Any]:
        scope = contextvars.copy_context()  # A variable can be reset only in the Context in which it was set.
        entered.append((scope, scope.run(enter, task, context)))
        for variable, value in scope.items():
            variable.set(value)
        return list(connections.all(initialized_only=True))

    def go_out() -> None:
        error = raised[0] if raised else None
        exc_info = (None, None, None) if error is None else (type(error), error, error.__traceback__)
        try:
            for scope, stack in entered:
                scope.run(stack.__exit__, *exc_info)
        except BaseException as instead:
            raised.append(instead)

    try:
        for connection in await sync_to_async(go_in)():
            # Code on the loop cannot query through it, but reads its state, as on_enqueue does under prepare().
            connections[connection.alias] = connection
        yield
    except BaseException as error:
        raised.append(error)
    leaving = asyncio.ensure_future(sync_to_async(go_out)())
    while not leaving.done():
        with suppress(asyncio.CancelledError):  # An abort comes too late now, and must not leave the middleware open.
            await asyncio.shield(leaving)
    if raised:
        raise raised[-1]


class LeftElsewhere:
    """Middleware that was entered in a handler's thread, and is left on the event loop.

    A context variable can only be reset in the ``contextvars.Context`` in which it was set.
    """

    def __init__(self, stack: ExitStack, scope: contextvars.Context) -> None:
        self._stack = stack
        self._scope = scope

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *raised: Any) -> None:
        self._scope.run(self._stack.__exit__, *raised)


@contextmanager
def _hiding_nothing(path: str, manager: AbstractContextManager[object], context: InnerContext) -> Iterator[None]:
    """A middleware may raise another exception in place of the handler's, but not swallow it or undo a quarantine."""
    inner: BaseException | None = None
    try:
        with manager:
            try:
                yield
            except BaseException as error:
                context.left_the_handler.append(error)
                inner = error
                raise
    except BaseException as error:
        if inner is None or error is inner or not holds(inner, (UncertainOutcome, PermanentError)):
            raise
        logger.exception("The middleware %s failed while its job was being quarantined.", path)
    if inner is not None:
        raise inner
