"""Which waiting job may stand for an enqueue of a unique task: only one as good as the job it would have made."""

from datetime import datetime
from typing import NamedTuple

from queueops.rules import flow
from queueops.rules.arguments import meta, payloads
from queueops.rules.arguments.calls import as_json
from queueops.rules.flow.flow_keys import unique_digest
from queueops.rules.requests import Request

# Microseconds. Two enqueues with one delay, just after each other, mean the same time.
_SAME_TIME = 1_000_000


class Terms(NamedTuple):
    """The properties that a merge leaves unchanged, of a waiting job or of the job that a request would make."""

    owner: dict[str, str]  # the meta that is not incidental
    queue: str
    max_attempts: int
    due: int  # microseconds
    delayed: bool = False  # of a request: its run_after, and not just its debounce, puts it in the future

    def can_stand_for(self, wanted: "Terms") -> bool:
        if (self.owner, self.queue, self.max_attempts) != (wanted.owner, wanted.queue, wanted.max_attempts):
            return False
        if self.due > wanted.due:
            return False
        return not wanted.delayed or wanted.due - self.due <= _SAME_TIME


def digest_of(request: Request, terms: Terms) -> str:
    """The unique value under which the request's job waits. Jobs that cannot stand for each other wait side by side."""
    assert request.flow and request.flow.unique
    apart: dict[str, object] = {name: getattr(terms, name) for name in request.chosen & {"queue", "max_attempts"}}
    if terms.owner:
        apart["owner"] = terms.owner
    if terms.delayed:
        apart["run_after"] = ["at", terms.due] if isinstance(request.run_after, datetime) else request.run_after
    return flow.digest(request.flow.unique + as_json(apart)) if apart else request.flow.unique


def former_digests(request: Request) -> set[str]:
    """The unique values that version 0.2.0 stored: from what ``unique_by`` gave, or from the payload as spelled."""
    assert request.flow and request.flow.unique
    return {request.flow.unique, unique_digest(request.task, payloads.digest(request.payload))}


def owner_of(request: Request, meta_json: str | None) -> dict[str, str]:
    """The meta that says whose job it is, by the middleware of the process that made the request."""
    return meta.identity(meta_json, request.incidental)
