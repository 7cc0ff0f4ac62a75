"""Call a ``_by`` function, so that its answer does not depend on how the job's arguments were spelled."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from queueops.rules.arguments import callables
from queueops.rules.arguments.calls import BY_POSITION, STARRED, TaskSignature


class ByFunction:
    """A ``_by`` function. Each parameter gets the task's argument of the same name, or else of the same position."""

    def __init__(self, function: Callable[..., object], task: TaskSignature) -> None:
        self._function = function
        self._task = task
        self._signature = callables.signature(function)
        self._kinds = {each.kind for each in self._signature.parameters.values()}
        self._positions = callables.positional_names(self._signature)
        self._task_positions = callables.positional_names(task.signature)

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
        bound = self._task.bind(args, kwargs)
        if bound and not self._knows_better(args, kwargs):
            # A function that hands its *args and **kwargs on may be able to take the call only as it was given.
            with suppress(TypeError):
                return self._call_with(bound)
        return self._function(*args, **kwargs)

    def unknown_name(self) -> str | None:
        """A parameter that names no argument of the task, and whose position does not clearly stand for one."""
        of_task = self._task.signature.parameters
        if not self._task.exact or any(each.kind in STARRED for each in of_task.values()):
            return None
        required = [name for name in self._task_positions if of_task[name].default is Parameter.empty]
        takes_all = Parameter.VAR_POSITIONAL in self._kinds or len(self._positions) >= len(required)
        pairs = zip(self._positions, self._task_positions, strict=False)
        keeps_the_order = all(ours == theirs or ours not in of_task for ours, theirs in pairs)
        by_position = self._positions[: len(self._task_positions)] if takes_all and keeps_the_order else []
        for name, parameter in self._signature.parameters.items():
            is_required = parameter.default is Parameter.empty and parameter.kind not in STARRED
            if is_required and name not in of_task and name not in by_position:
                return name
        return None

    def _knows_better(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the function orders the positional arguments unlike the task, whose decorator may have moved them."""
        if self._task.exact:
            return False
        pairs = zip(self._positions[: len(args)], self._task_positions, strict=False)
        if not any(ours != theirs and ours in self._task_positions for ours, theirs in pairs):
            return False
        return TaskSignature(self._signature, exact=True).bind(args, kwargs) is not None

    def _call_with(self, bound: inspect.BoundArguments) -> object:
        given = set(bound.arguments)
        bound.apply_defaults()
        values = dict(zip(self._task_positions, bound.args, strict=False)) | bound.kwargs
        args = []
        kwargs = {}
        used = set()
        for position, parameter in enumerate(self._signature.parameters.values()):
            if parameter.kind in STARRED:
                continue
            has_default = parameter.default is not Parameter.empty
            # A parameter with its own default may stand for no argument, as in `lambda order, shard=shard: ...`.
            in_its_place = parameter.kind in BY_POSITION and position < len(bound.args)
            name = self._task_positions[position] if position < len(self._task_positions) else None
            if parameter.name in values:
                value = values[parameter.name]
                used.add(parameter.name)
            elif in_its_place and (name is None or name in given or not has_default):
                value = bound.args[position]
                used.add(name or "")
            elif has_default:
                value = parameter.default
            else:
                raise TypeError(f"the task has no argument {parameter.name!r}")
            if parameter.kind in BY_POSITION:
                args.append(value)
            else:
                kwargs[parameter.name] = value
        # A function with both *args and **kwargs may look for an argument in either.
        if Parameter.VAR_POSITIONAL in self._kinds:
            args += bound.args[len(args) :]
        if Parameter.VAR_KEYWORD in self._kinds:
            kwargs |= {name: values[name] for name in self._in_order(values) if name not in used}
        return self._function(*args, **kwargs)

    def _in_order(self, values: Mapping[str, Any]) -> list[str]:
        """The names in the order of the task's parameters, and then, sorted, those that its ``**kwargs`` takes."""
        declared = [name for name in self._task.signature.parameters if name in values]
        return declared + sorted(values.keys() - set(declared))
