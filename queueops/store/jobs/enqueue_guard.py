"""Let a workflow refuse an enqueue that its handler would repeat. Importable before Django is set up."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from queueops.rules.requests import Request

guard: ContextVar[Callable[[Request], None] | None] = ContextVar("queueops_enqueue_guard", default=None)
_of_threads: dict[threading.Thread, Callable[[Request], None]] = {}  # whose calls have no context variables


def check(request: Request) -> None:
    """Let the guard refuse a request before it is stored. A request with a key is safe to repeat, and so passes."""
    check_request = guard.get() or _of_threads.get(threading.current_thread())
    if check_request and request.key is None:
        check_request(request)


def checked(requests: Iterable[Request]) -> Iterator[Request]:
    for request in requests:
        check(request)
        yield request


def extend_to(thread: threading.Thread) -> bool:
    """Have the guard that is in force here cover that thread too. Returns whether there is one."""
    check_request = guard.get()
    if check_request:
        _of_threads[thread] = check_request
    return check_request is not None


def drop_from(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        _of_threads.pop(thread, None)


def carried_into(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it keeps the guard in another thread, which starts with no context variables."""
    check_request = guard.get()
    if check_request is None:
        return function

    def guarded(*args: Any, **kwargs: Any) -> Any:
        token = guard.set(check_request)
        try:
            return function(*args, **kwargs)
        finally:
            guard.reset(token)

    return guarded
