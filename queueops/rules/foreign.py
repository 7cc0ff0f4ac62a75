"""What is kept for a *foreign* job: one that another library has sent, and that it runs with its own machinery.

The queue stores these values and never looks inside their texts. ``docs/architecture.md`` says how they fit together.
"""

import functools
import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from queueops.rules.requests import Request

LARGEST_TEXT = 8 * 1024 * 1024  # characters of an envelope or a memo, well inside what MySQL takes in one statement
ERASED = "-"  # the text of a memo whose job has been deleted on request


class Alias(NamedTuple):
    """A name by which the library knows a job. Several jobs may have the same."""

    kind: str  # for people, such as "Celery id"
    name: str


class EndHook(NamedTuple):
    """A task that is enqueued when a job has ended without a sequel, as by a crash or an operator."""

    task: str
    states: Sequence[str]
    followers: str = ""  # for people: what waits for the job's result, if anything does

    def encoded(self) -> str:
        return json.dumps(self, separators=(",", ":"))


@functools.lru_cache
def end_hook_of(stored: str) -> EndHook:
    return EndHook(*json.loads(stored))


def followers_of(on_end: str | None) -> str:
    return end_hook_of(on_end).followers if on_end else ""


class Foreign(NamedTuple):
    """The further parts of a foreign job's request."""

    envelope: str  # all that the library needs besides the arguments; no page shows it
    aliases: Sequence[Alias] = ()  # The first is the job's own id.
    group: Alias | None = None  # The jobs of a group form a batch.
    on_end: EndHook | None = None
    has_own_timeout: bool = False  # which the deployed task's must not replace


class MemoKey(NamedTuple):
    name: str  # Its memos are kept for as long as a job has this alias.
    part: str = ""


class Memo(NamedTuple):
    """A text that the library keeps beside the jobs, such as a result."""

    key: MemoKey
    text: str
    job_id: int | None = None  # whose ending it tells of


def cancel_in_advance(name: str) -> MemoKey:
    """Where to note that a job with this alias is to be cancelled, should it be sent."""
    return MemoKey(name, "cancelled")


class Arrival(NamedTuple):
    """One of the results that a group waits for. The memo's name is the group's."""

    memo: Memo
    closer: "Request"  # It is enqueued once none is missing, and again if one is then replaced.


class Resend(NamedTuple):
    """What a job's next attempt is to get."""

    request: "Request"
    max_attempts: int
    expires: datetime | None  # None: as before
    note: str = ""  # for the timeline


class Sequel(NamedTuple):
    """What commits together with an attempt's outcome, and so exactly once.

    It is dropped unless the job gets the ``state`` that the handler expected. Its end hook then takes over.
    """

    state: str
    requests: Sequence["Request"] = ()
    memos: Sequence[Memo] = ()
    arrivals: Sequence[Arrival] = ()
    resend: Resend | None = None
    closes: str | None = None  # the group whose arrivals are needed no longer

    def size(self) -> int:
        """Roughly, in characters."""
        memos = [*self.memos, *(arrival.memo for arrival in self.arrivals)]
        requests = [*self.requests, self.resend.request] if self.resend else self.requests
        return sum(len(memo.text) for memo in memos) + sum(map(_size_of, requests))


def _size_of(request: "Request") -> int:
    return len(request.payload) + (len(request.foreign.envelope) if request.foreign else 0)
