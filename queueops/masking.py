"""The mask of a job, from the project's settings and its task's signature."""

import functools
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from queueops import registry
from queueops.conf import config
from queueops.rules.callables import job_signature
from queueops.rules.masks import Mask, load

if TYPE_CHECKING:
    from queueops.declare import Task

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def mask_for(task_name: str, payload: str, meta: str | None = None) -> Mask:
    task = registry.find_available(task_name)
    declared = task.converter.secret_names() if task and task.converter else ()
    return Mask(load(payload), config().mask + declared, _parameters(task) if task else (), meta and load(meta))


@functools.lru_cache(maxsize=1024)
def _parameters(task: "Task[..., Any]") -> list[str]:
    parameters = job_signature(task.func, task.takes_context).parameters.values() if task.func else ()
    return [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
