"""The framework's tasks on our backends, and the options that each was given beside the framework's own."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from queueops import declare
from queueops.backend import options
from queueops.backend.framework import Framework, Task
from queueops.exceptions import InvalidJob
from queueops.rules.declarations import Options, refuse_unknown

_declared: "dict[str, tuple[Task[..., Any], dict[str, Any]]]" = {}  # by module path


def new_task(framework: Framework, given: Mapping[str, Any]) -> "Task[..., Any]":
    """A plain task of the framework, so that it can be copied and pickled as any other. Our options stay here."""
    fields = {field.name for field in dataclasses.fields(framework.task)}
    task = framework.task(**{name: value for name, value in given.items() if name in fields})
    own = {name: value for name, value in given.items() if name not in fields}
    if own:
        _check(task, own)
    earlier, earlier_options = _declared.get(task.module_path, (None, {}))
    if earlier and earlier.func is task.func and earlier_options != own:
        raise InvalidJob(f"{task.module_path} is declared twice with different options. Give each task its own def.")
    _declared[task.module_path] = task, own
    return task


def own_options(module_path: str) -> dict[str, Any]:
    return _declared[module_path][1] if module_path in _declared else {}


def _check(task: "Task[..., Any]", own: Mapping[str, Any]) -> None:
    """A mistake is reported at its declaration. Only what is given by a dotted path has to wait for its first use."""
    for name in own:
        if name in options.NOT_FOR_A_TASK:
            raise InvalidJob(f"{task.module_path} cannot have {name}=: {options.NOT_FOR_A_TASK[name]}")
    refuse_unknown(own, [name for name in Options.__annotations__ if name not in options.NOT_FOR_A_TASK])
    direct = {name: value for name, value in own.items() if name not in options.BY_PATH}
    declare.Task(task.func, cast(Options, direct | {"name": task.module_path}), task.takes_context).check_recurrence()
