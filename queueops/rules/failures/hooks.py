"""A job's ``on_failure`` task, as its row holds it. Whoever makes the job dead may not have the code of either."""

import functools
import json
from typing import NamedTuple

from queueops.rules.flow import Flow
from queueops.rules.options import Limit, Policy
from queueops.rules.requests import Request
from queueops.rules.states import Reason, State

_ALSO_FINAL = ((State.QUARANTINED, Reason.PERMANENT), (State.CANCELLED, Reason.EXPIRED))


class Hook(NamedTuple):
    task: str
    queue: str
    priority: int
    max_attempts: int
    policy: Policy
    delay: float
    limit: Limit | None
    backend: str | None
    known: bool  # whether its code was at hand; if not, a worker puts its own options in place of these
    expires: float | None = None

    def request(self, job_id: int, meta: str | None) -> Request:
        payload = f'[[],{{"job_id":{job_id:d}}}]'
        return Request(
            task=self.task,
            queue=self.queue,
            priority=self.priority,
            payload=payload,
            max_attempts=self.max_attempts,
            policy=self.policy,
            run_after=self.delay,
            backend=self.backend,
            provisional=not self.known,
            known=self.known,
            meta=meta,
            hook_of=job_id,
            flow=Flow(limit=self.limit) if self.limit else None,
            expires=self.expires,
        )


def is_called_for(state: str | None, reason: str | None) -> bool:
    """Whether a job that ends like this gets its hook. Most quarantines do not, because the work may have happened."""
    return state == State.DEAD or (state, reason) in _ALSO_FINAL


@functools.lru_cache
def encode(hook: Hook) -> str:
    return json.dumps(hook._asdict(), separators=(",", ":"))


@functools.lru_cache
def decode(text: str) -> Hook:
    stored = json.loads(text)
    stored["policy"] = Policy(*stored["policy"])
    if stored["limit"]:
        stored["limit"] = Limit(*stored["limit"])
    return Hook(**stored)
