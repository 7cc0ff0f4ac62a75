"""What a function's annotations stand for, when they are written as text or name what is defined later."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, Never, NoReturn

UNSET_NAMES = "$unset"  # the key under which a stored model lists the fields that it was not given


class Misfit(Exception):
    """A value does not fit its annotation, or JSON does not. The message never has the value, which may be a secret."""


class Unset(Enum):
    """How the fields that a pydantic model was not given are stored."""

    LEFT_OUT = auto()  # where the default is sure to be the same again; the others are named
    NAMED = auto()  # with their values, and with a list of their names
    AS_SET = auto()  # like any other field


def resolve(annotation: Any, names: dict[str, Any]) -> Any:
    """The type that one annotation stands for.

    Annotations are resolved one at a time, because another, such as the context's, may be imported only for the type
    checker.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"it": annotation})
    # Separate locals, or typing would remember what a name such as list["Item"] meant in another module.
    return typing.get_type_hints(holder, names, dict(names), include_extras=True)["it"]


def of_result(annotation: Any) -> Any:
    """What the job's result is, given what its function returns."""
    if typing.get_origin(annotation) in (Awaitable, Coroutine):
        arguments = typing.get_args(annotation)
        return arguments[-1] if arguments else Any
    return Any if annotation in (Never, NoReturn) else annotation


def global_names(func: Callable[..., Any]) -> dict[str, Any]:
    written = _as_written(func)
    type_parameters = {each.__name__: each for each in getattr(written, "__type_params__", ())}
    return {**getattr(written, "__globals__", {}), **type_parameters}


def local_names(func: Callable[..., Any]) -> dict[str, Any]:
    """The local names of the function or class body that is defining ``func`` at this moment."""
    code = getattr(_as_written(func), "__code__", None)
    frame = inspect.currentframe()
    while code and frame:
        if any(constant is code for constant in frame.f_code.co_consts):
            return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _as_written(func: Any) -> Any:
    func = inspect.unwrap(func)
    if isinstance(func, functools.partial):
        return _as_written(func.func)
    return func if inspect.isroutine(func) else inspect.unwrap(type(func).__call__)
