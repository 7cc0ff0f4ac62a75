"""Let a workflow refuse an enqueue that its handler would repeat. Importable before Django is set up."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from queueops.rules.requests import Request

guard: ContextVar[Callable[[Request], None] | None] = ContextVar("queueops_enqueue_guard", default=None)


def check(request: Request) -> None:
    """Let the guard refuse a request before it is stored. A request with a key is safe to repeat, and so passes."""
    check_request = guard.get()
    if check_request and request.key is None:
        check_request(request)


def checked(requests: Iterable[Request]) -> Iterator[Request]:
    for request in requests:
        check(request)
        yield request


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
