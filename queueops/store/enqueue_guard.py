"""Let a workflow refuse an enqueue that its handler would repeat. It is importable before Django is set up."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

from queueops.rules.requests import Request

guard: ContextVar[Callable[[Request], None] | None] = ContextVar("queueops_enqueue_guard", default=None)


def check(request: Request) -> None:
    """Call it before the request is stored. One with a key is safe to repeat."""
    check_request = guard.get()
    if check_request and request.key is None:
        check_request(request)


def checked(requests: Iterable[Request]) -> Iterator[Request]:
    for request in requests:
        check(request)
        yield request
