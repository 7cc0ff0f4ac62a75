"""What becomes of a job's message when an operator mends its arguments, or enqueues a copy."""

import dataclasses
import json
import uuid
from typing import Any

from queueops.celery import requests, running
from queueops.celery.messages import Body, Envelope, Message
from queueops.exceptions import InvalidJob
from queueops.rules.requests import Request
from queueops.rules.text import message_of

# The sender may have worded these headers so as to hide a secret, so they cannot be made anew from the arguments.
_DESCRIPTIONS = dict.fromkeys(["argsrepr", "kwargsrepr"], "<given by an operator>")
_KEPT_BY_A_COPY = ("lang", "task", "timelimit", "ignore_result")


def obstacle(app: Any, stored: str) -> str:
    if app is None:
        return "Celery sent the job, and this process has no Celery app with queueops:// for its broker."
    try:
        envelope = Envelope.decode(stored)
    except (ValueError, TypeError):
        return "The job's message cannot be decoded. Send the task anew."
    if envelope.whole_body is not None:
        return (
            "The job's arguments are pickled or too large to edit, and are shown only in outline. Send the task anew."
        )
    return ""


def mended_envelope(app: Any, stored: str, payload: str) -> str:
    envelope = Envelope.decode(stored)
    _check_call(app, envelope.task, payload)
    return dataclasses.replace(envelope, headers=envelope.headers | _DESCRIPTIONS).encode()


def as_copy(app: Any, request: Request, stored: str) -> Request:
    """A copy has an id of its own and the project's own headers, and is in no chain, group or chord."""
    old = Envelope.decode(stored)
    _check_call(app, old.task, request.payload)
    task_id = str(uuid.uuid4())
    headers = running.custom_headers(old) | {name: old.headers.get(name) for name in _KEPT_BY_A_COPY}
    headers |= _DESCRIPTIONS | {"id": task_id, "root_id": task_id}
    properties = {"correlation_id": task_id, "priority": old.properties.get("priority")}
    args, kwargs = json.loads(request.payload)
    message = Message(Envelope(headers, properties, old.exchange, old.routing_key), Body(args, kwargs, {}))
    return requests.with_message(app, request, message)


def _check_call(app: Any, name: str, payload: str) -> None:
    """As ``apply_async`` does."""
    task = app.tasks.get(name)
    if not (task and task.typing and hasattr(task, "__header__")):
        return
    args, kwargs = json.loads(payload)
    try:
        task.__header__(*args, **kwargs)
    except TypeError as error:
        raise InvalidJob(f"{name} cannot be called like this: {message_of(error)}.") from None
