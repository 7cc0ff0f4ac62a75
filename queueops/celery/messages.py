"""A Celery message, and how a job holds it: the arguments as its payload, and all the rest as its envelope."""

import base64
import dataclasses
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Self

from celery.utils.time import maybe_iso8601, maybe_make_aware
from django.db.models import Model
from kombu import serialization
from kombu.utils import json as kombu_json

from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.arguments import payloads
from queueops.rules.foreign import LARGEST_TEXT

JSON = "application/json"
TASK_ID = "Celery id"  # These two are kinds of alias.
GROUP_ID = "Celery group"

_PREVIEW_ITEMS = 300  # values in all
_PREVIEW_CHARACTERS = 200  # of each string
_PREVIEW_DEPTH = 20


class Body(NamedTuple):
    args: Any
    kwargs: Any
    canvas: dict[str, Any]  # callbacks, errbacks, chain and chord


@dataclass(frozen=True)
class Envelope:
    headers: dict[str, Any]
    properties: dict[str, Any]
    exchange: str
    routing_key: str
    content_type: str = JSON
    content_encoding: str = "utf-8"
    canvas: str = "{}"  # as JSON, if the payload holds the arguments exactly
    whole_body: str | None = None  # in base64, if the payload is only a preview
    first_retries: int = 0  # what `retries` was when the job was enqueued

    @classmethod
    def decode(cls, stored: str) -> Self:
        return cls(**kombu_json.loads(stored))

    def encode(self) -> str:
        text = str(kombu_json.dumps(vars(self), separators=(",", ":")))
        if len(text) > LARGEST_TEXT:
            raise InvalidJob(
                f"The message for {self.task} takes {len(text):,} bytes, over the limit of 8 MiB; "
                "store the data elsewhere and pass its id."
            )
        return text

    @property
    def task(self) -> str:
        return str(self.headers["task"])

    @property
    def id(self) -> str:
        return options.name("The task's id", str(self.headers["id"]), 200)

    @property
    def time_limits(self) -> tuple[float | None, float | None]:
        """The hard and the soft one, as far as the message has them."""
        hard, soft = self.headers.get("timelimit") or (None, None)
        return hard, soft

    def time(self, header: str, app: Any) -> datetime | None:
        given = self.headers.get(header)
        return maybe_make_aware(maybe_iso8601(given), app.timezone) if given else None

    def body(self, args: Any, kwargs: Any, accepted: Collection[str]) -> Body:
        """The body, given the arguments from the payload. Raises whatever the serializer does."""
        if self.whole_body is None:
            return Body(args, kwargs, serialization.loads(self.canvas, JSON, "utf-8", accept=accepted) or {})
        data = base64.b64decode(self.whole_body)
        args, kwargs, canvas = serialization.loads(data, self.content_type, self.content_encoding, accept=accepted)
        return Body(args, kwargs, canvas or {})


@dataclass(frozen=True)
class Message:
    envelope: Envelope
    body: Body  # Its arguments are plain JSON values: exact ones, or else a preview.

    @classmethod
    def of(cls, envelope: Envelope, data: bytes, accepted: Collection[str]) -> Self:
        """From what a producer publishes. The ``envelope`` does not hold the body yet."""
        if envelope.content_type == JSON and len(data) <= LARGEST_TEXT:
            args, kwargs, canvas = json.loads(data)
            with suppress(InvalidJob):
                payloads.encode_call(args, kwargs)
                return cls(dataclasses.replace(envelope, canvas=json.dumps(canvas)), Body(args, kwargs, canvas or {}))

        envelope = dataclasses.replace(envelope, whole_body=base64.b64encode(data).decode())
        envelope.encode()  # What is too large is refused before it is loaded.
        try:
            body = envelope.body(None, None, accepted)
        except Exception:  # The worker will make a dead letter of it, which says why.
            return cls(envelope, Body([], {}, {}))
        return cls(envelope, Body(preview(body.args), preview(body.kwargs), body.canvas))

    @property
    def is_exact(self) -> bool:
        return self.envelope.whole_body is None

    @property
    def has_canvas(self) -> bool:
        return any(self.body.canvas.values())

    def groups_ahead(self) -> set[str]:
        """The groups that wait for what comes of this task: its own, and those of the tasks that follow it."""
        found = {self.envelope.headers.get("group")}
        waiting = [self.body.canvas]
        while waiting:
            for signature in _followers(waiting.pop()):
                given = signature.get("options") or {}
                found.add(given.get("group_id"))
                waiting.append(given)
        return {str(name) for name in found if name}


def _followers(canvas: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The signatures in a chain or a chord, and the bodies of those among them that are chords."""
    waiting = [*(canvas.get("chain") or ()), canvas.get("chord")]
    while waiting:
        signature = waiting.pop()
        if isinstance(signature, Mapping):
            yield signature
            if signature.get("subtask_type") == "chord":
                waiting.append(signature["kwargs"].get("body"))


def accepted_by(app: Any) -> Collection[str]:
    """The content types that the project lets a worker load."""
    return set(serialization.prepare_accept_content(app.conf.accept_content) or ())


def is_plain_json(payload: str, envelope: str) -> bool:
    """Whether the payload is no preview, and has no value that Celery's JSON wraps, such as a UUID or a time."""
    with suppress(Exception):
        return Envelope.decode(envelope).whole_body is None and kombu_json.loads(payload) == json.loads(payload)
    return False


def as_json(value: Any) -> Any:
    """The value as Celery's JSON has it, or a preview of it if a job could not hold that."""
    with suppress(Exception):
        return exactly_as_json(value)
    return preview(value)


def exactly_as_json(value: Any) -> Any:
    """Raises if JSON cannot carry the value, or a job cannot hold it."""
    plain = json.loads(kombu_json.dumps(value))
    payloads.encode_result(plain)
    return plain


def preview(value: Any) -> Any:
    """Enough of any value for pages, search and masks. It calls no ``repr``, which could give a secret away."""
    budget = iter(range(_PREVIEW_ITEMS))

    def shown(item: Any, depth: int) -> Any:
        is_number = type(item) in (bool, int, float) and abs(item) < 1e18  # which NaN is not
        if item is None or is_number:
            return item
        if isinstance(item, str):
            return _text(item)
        if isinstance(item, Model):
            return _text(f"<{type(item).__name__} {item.pk}>")
        if isinstance(item, dict) and depth < _PREVIEW_DEPTH:
            return {_text(str(name)): shown(item[name], depth + 1) for name, _ in zip(item, budget, strict=False)}
        if isinstance(item, list | tuple) and depth < _PREVIEW_DEPTH:
            return [shown(each, depth + 1) for each, _ in zip(islice(item, 100), budget, strict=False)]
        return f"<{type(item).__name__}>"

    return shown(value, 0)


def _text(text: str) -> str:
    if len(text) > _PREVIEW_CHARACTERS:
        return f"<{len(text):,} characters>"
    return text.encode(errors="replace").decode()
