"""The attempt that Celery's tracer is in, and what is held back for its sequel.

What the task's own code sends is enqueued at once. What follows from its ending is held back until the outcome
commits: its result, its retry, its links, its chain's next task, and its part in a chord.
"""

import dataclasses
from contextvars import ContextVar
from typing import Any

from queueops.celery import requests
from queueops.celery.messages import Envelope, Message
from queueops.context.inner import InnerContext
from queueops.rules.foreign import Arrival, Memo, MemoKey, Sequel
from queueops.rules.requests import Request

# An option of a signature, which Celery passes on as a property of its message. Its value is the id of the job that
# the signature follows. The tracer sends those before any hook says that the task's own code has returned.
FOLLOWS = "queueops_follows"


class Ongoing:
    def __init__(self, app: Any, context: InnerContext, envelope: Envelope, retries: int) -> None:
        self.app = app
        self.context = context
        self.envelope = envelope
        self.task_id = envelope.id
        self.is_ending = False  # The task's own code has returned or raised.
        self.owner_id: int | None = context.job_id  # the job whose ending its memos tell of
        self.retry: Request | None = None
        self.retry_envelope: Envelope | None = None
        self.has_sent_itself = False
        self.result: dict[str, Any] | None = None  # as Celery reads it, if the job's own will tell all
        self.memos: dict[MemoKey, Memo] = {}
        self.arrivals: list[Arrival] = []
        self.closes: str | None = None
        self._retries = retries
        self._followers: list[Request] = []
        self._sent_while_ending: list[Request] = []

    def intercept(self, message: Message, queue: str) -> bool:
        """Returns whether the message is held back."""
        envelope = message.envelope
        follows = envelope.properties.pop(FOLLOWS, None) == self.context.job_id
        is_own_task = envelope.task == self.envelope.task
        self.has_sent_itself |= is_own_task
        if is_own_task and envelope.id == self.task_id and envelope.headers.get("retries") == self._retries + 1:
            self.retry_envelope = dataclasses.replace(envelope, first_retries=self.envelope.first_retries)
            self.retry = self._request(dataclasses.replace(message, envelope=self.retry_envelope), queue)
        elif follows:
            self._followers.append(self._request(message, queue))
        elif self.is_ending:
            self._sent_while_ending.append(self._request(message, queue))
        else:
            return False
        return True

    def _request(self, message: Message, queue: str) -> Request:
        return requests.request_for(self.app, message, queue, may_merge=False)

    def keep(self, key: MemoKey, text: str) -> None:
        self.memos[key] = Memo(key, text, self.owner_id)

    def sequel(self, state: str, *, with_followers: bool) -> Sequel:
        followers = self._followers if with_followers else []
        sent = [*followers, *self._sent_while_ending]
        return Sequel(state, sent, list(self.memos.values()), self.arrivals, closes=self.closes)


ongoing: ContextVar[Ongoing | None] = ContextVar("queueops_celery_attempt", default=None)
