"""A job's ``on_failure`` and ``on_cancel`` tasks, as its row holds them. Whoever ends the job may have no code.

Both are in the column ``on_failure``, because each further column would slow down every job.
"""

import functools
import json
from typing import Any, NamedTuple

from queueops.rules.flow import Flow
from queueops.rules.options import Limit, Policy
from queueops.rules.requests import Request
from queueops.rules.states import Reason, State

_ALSO_FINAL = ((State.QUARANTINED, Reason.PERMANENT), (State.CANCELLED, Reason.EXPIRED))


class Status(NamedTuple):
    state: str
    reason: str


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


class Hooks(NamedTuple):
    on_failure: Hook | None = None
    on_cancel: Hook | None = None

    def called_for(self, before: Status, after: Status, *, has_started: bool) -> str | None:
        """The name of the hook that a job gets for this change, if any."""
        if _is_failure(after):
            return "on_failure" if self.on_failure else None
        if not (self.on_cancel and has_started and after.state == State.CANCELLED):
            return None
        # To discard a failed job is no second ending. Both hooks would release the same thing.
        return None if self.on_failure and _is_failure(before) else "on_cancel"


def _is_failure(status: Status) -> bool:
    """Most quarantines are none, because the work may have happened."""
    return status.state == State.DEAD or status in _ALSO_FINAL


@functools.lru_cache
def encode(hooks: Hooks) -> str:
    """A failure hook by itself is written as earlier releases wrote it."""
    given = {name: hook._asdict() for name, hook in hooks._asdict().items() if hook}
    return json.dumps(given if hooks.on_cancel else given["on_failure"], separators=(",", ":"))


@functools.lru_cache
def decode(text: str | None) -> Hooks:
    stored = json.loads(text or "{}")
    if "task" in stored:
        return Hooks(on_failure=_hook(stored))
    return Hooks(**{name: _hook(hook) for name, hook in stored.items()})


def _hook(stored: dict[str, Any]) -> Hook:
    stored["policy"] = Policy(*stored["policy"])
    if stored["limit"]:
        stored["limit"] = Limit(*stored["limit"])
    return Hook(**stored)
