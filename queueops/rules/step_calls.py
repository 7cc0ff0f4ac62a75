"""What is stored of how a step was called, so that a later attempt can tell whether it still fits the record."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from queueops.rules.arguments import meta, payloads
from queueops.rules.arguments.annotations import UNSET_NAMES
from queueops.rules.requests import Request


class Child(NamedTuple):
    """The job that a ``run`` asks for."""

    task: str
    arguments: Mapping[str, str]  # a digest of each, by name

    @classmethod
    def of(cls, request: Request) -> "Child":
        payload = request.parameters.normalised(request.payload)
        by_position, by_name = json.loads(payload, object_hook=_without_unset)
        arguments = dict(enumerate(by_position)) | by_name
        return cls(request.task, meta.digests_of(payloads.decode_meta(json.dumps(arguments))))

    def differences(self, other: "Child") -> list[str]:
        """How this child differs from ``other``, in words.

        An argument that only one of the two has is no difference, because a deploy may add or drop one.
        """
        if self.task != other.task:
            return [f"its task was {self.task}"]
        names = [name for name, digest in self.arguments.items() if other.arguments.get(name, digest) != digest]
        return [f"its argument {name} had another value" for name in names]


def _without_unset(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that a typed task's model was not given: a default such as a random id differs each time."""
    unset = fields.get(UNSET_NAMES)
    if not isinstance(unset, list):
        return fields
    return {name: value for name, value in fields.items() if name not in unset}


class StepCall(NamedTuple):
    inside: str | None = None  # the step whose function made the call
    handling: str | None = None  # the step whose error the handler was handling, in an `except` block
    concurrent: bool = False  # whether the step was called in a thread or a task beside the handler's own
    child: Child | None = None

    def encoded(self) -> str | None:
        if not any(self):
            return None
        return json.dumps({name: value for name, value in self._asdict().items() if value})

    @classmethod
    def decoded(cls, text: str | None) -> "StepCall":
        fields = json.loads(text or "{}")
        if "child" in fields:
            fields["child"] = Child(*fields["child"])
        return cls(**fields)
