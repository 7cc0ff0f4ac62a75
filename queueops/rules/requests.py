"""A job that has been checked but not yet stored."""

from datetime import datetime
from typing import NamedTuple

from queueops.rules.arguments.calls import Parameters
from queueops.rules.arguments.meta import ALWAYS_INCIDENTAL
from queueops.rules.flow import Debounce, Flow
from queueops.rules.foreign import Foreign
from queueops.rules.options import Limit, Policy


class Request(NamedTuple):
    task: str
    queue: str
    priority: int
    payload: str
    max_attempts: int
    policy: Policy
    key: str | None = None
    run_after: datetime | float = 0  # a time, or a delay in seconds
    backend: str | None = None
    provisional: bool = False
    known: bool = False  # whether the enqueuer has the task's code
    meta: str | None = None  # a JSON object; None if it is empty
    hook_of: int | None = None  # the job whose hook this is
    chosen: frozenset[str] = frozenset()  # which of queue, priority, max_attempts and expires were given to using()
    flow: Flow | None = None
    debounce: Debounce | None = None
    expires: datetime | float | None = None  # a time, or seconds from when it falls due
    foreign: Foreign | None = None
    # What it takes to tell whether another request is the same one.
    parameters: Parameters = Parameters()
    incidental: frozenset[str] = ALWAYS_INCIDENTAL  # the names in meta that do not say whose job it is
    payload_all_set: str | None = None  # of a typed task with a key: the payload as if no model had an unset field

    @property
    def limit(self) -> Limit | None:
        return self.flow.limit if self.flow else None
