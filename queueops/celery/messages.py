"""A Celery message, and how a job holds it: the arguments as its payload, and all the rest as its envelope."""

import base64
import dataclasses
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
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
from queueops.rules.text import storable

JSON = "application/json"
TASK_ID = "Celery id"  # These two are kinds of alias.
GROUP_ID = "Celery group"

_DEEPEST = 20  # levels in a preview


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
                f"The message for {self.task} takes {len(text):,} bytes as it is stored, over the limit of 8 MiB; "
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
    real_arguments: tuple[Any, Any] | None = None  # behind a preview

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
        return cls(envelope, Body(preview(body.args), preview(body.kwargs), body.canvas), (body.args, body.kwargs))

    @property
    def is_exact(self) -> bool:
        return self.envelope.whole_body is None

    @property
    def has_canvas(self) -> bool:
        return any(self.body.canvas.values())

    def followers(self) -> str:
        """In words, what waits for this task's result."""
        canvas = self.body.canvas
        waiting = {"its link": canvas.get("callbacks"), "next in its chain": (canvas.get("chain") or [])[-1:]}
        waiting["its chord's body"] = [canvas["chord"]] if canvas.get("chord") else []
        named = [f"{_name_of(each)} ({role})" for role, signatures in waiting.items() for each in signatures or ()]
        return storable(" and ".join(named), 300)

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


def _name_of(signature: Mapping[str, Any]) -> str:
    return f"a {signature['subtask_type']}" if signature.get("subtask_type") else str(signature.get("task"))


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
    """Enough of any value for pages and search."""
    return _Outline(values=300, characters=200).of(value)


def in_detail(value: Any) -> Any:
    """Enough of any value to find its secrets."""
    return _Outline(values=100_000, characters=20_000).of(value)


class _Outline:
    """A value as plain JSON, up to so many values in all. It calls no ``repr``, which could give a secret away."""

    def __init__(self, values: int, characters: int) -> None:
        self._left = iter(range(values))
        self._longest_list = values // 3  # so that one does not crowd out the arguments after it
        self._longest_text = characters

    def of(self, item: Any, depth: int = 0) -> Any:
        is_number = type(item) in (bool, int, float) and abs(item) < 1e18  # which NaN is not
        if item is None or is_number:
            return item
        if isinstance(item, str):
            return self._text(item)
        if isinstance(item, Model):
            return self._text(f"<{type(item).__name__} {item.pk}>")
        if isinstance(item, dict) and depth < _DEEPEST:
            return {self._text(str(name)): self.of(item[name], depth + 1) for name in self._some_of(item)}
        if isinstance(item, list | tuple) and depth < _DEEPEST:
            return [self.of(each, depth + 1) for each in self._some_of(islice(item, self._longest_list))]
        return f"<{type(item).__name__}>"

    def _some_of(self, items: Iterable[Any]) -> Iterator[Any]:
        return (item for item, _ in zip(items, self._left, strict=False))

    def _text(self, text: str) -> str:
        if len(text) > self._longest_text:
            return f"<{len(text):,} characters>"
        return text.encode(errors="replace").decode()
