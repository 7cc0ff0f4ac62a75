"""The secrets of a message that its job's payload does not show, for its meta to list."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from queueops.celery import messages, tasks
from queueops.celery.messages import Message
from queueops.masking import mask_for


def beyond_the_payload(app: Any, message: Message) -> set[str]:
    """Those that a preview leaves out, and those of the tasks that follow, which ``self.request`` holds too."""
    calls = []
    for signature in _signatures(message.body.canvas):
        passed_on = [] if signature.get("immutable") else [None]  # The result before it will be its first argument.
        calls.append((signature["task"], [*passed_on, *(signature.get("args") or ())], signature.get("kwargs") or {}))
    if message.real_arguments:
        calls.append((message.envelope.task, *message.real_arguments))
    found: set[str] = set()
    for name, args, kwargs in calls:
        if kwargs or any(each is not None for each in args):
            payload = json.dumps(messages.in_detail([args, kwargs]))
            found |= mask_for(name, payload, names=tasks.for_sending(app, name).argument_names()).secrets
    return found


def _signatures(canvas: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Every signature of a single task, at any depth."""
    waiting: list[Any] = list(canvas.values())
    while waiting:
        item = waiting.pop()
        if isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, Mapping) and isinstance(item.get("task"), str):
            waiting += (item.get("options") or {}).values()
            if item.get("subtask_type"):
                waiting += (item.get("kwargs") or {}).values()
            else:
                yield item
