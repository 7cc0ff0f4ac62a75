"""What a callable takes, and whether two callables are the same function."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_MOST_LAYERS = 12

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # By default annotations are evaluated, and they may name what is imported only under TYPE_CHECKING.
    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def signature(func: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Use this in place of ``inspect.signature``. A builtin that does not say what it takes may take anything."""
    try:
        return _signature(func, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS


def job_signature(func: Callable[..., Any], takes_context: bool) -> inspect.Signature:
    """What a job passes: all but the context."""
    parameters = list(signature(func).parameters.values())
    if takes_context and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return inspect.Signature(parameters)


def definitions(func: object) -> tuple[str, ...]:
    """The name of a callable's own code, and then of the functions that it wraps or closes over."""
    found: list[str] = []
    seen: set[int] = set()

    def visit(value: Any, layers: int) -> None:
        if id(value) not in seen and layers:
            seen.add(id(value))
            if type(value) is FunctionType:  # functools.wraps changes a function's names, but not those of its code
                found.append(f"{value.__globals__.get('__name__')}.{value.__code__.co_qualname}")
            elif value is func and not issubclass(type(value), MethodType | functools.partial):
                named = value if hasattr(value, "__qualname__") else type(value)
                found.append(f"{getattr(named, '__module__', None)}.{named.__qualname__}")
            for part in filter(callable, _parts(value) or ()):
                visit(part, layers - 1)

    visit(func, _MOST_LAYERS)
    return tuple(found)


def same_function(one: Any, other: Any) -> bool:
    """Whether both are sure to do the same: the same code, bound to the same values."""
    compared: set[tuple[int, int]] = set()

    def same(a: Any, b: Any, layers: int) -> bool:
        if a is b or (id(a), id(b)) in compared:  # a closure can hold itself
            return True
        if type(a) is not type(b) or not layers:
            return False
        if (ours := _parts(a)) is None or (theirs := _parts(b)) is None:
            # Objects that are merely equal, such as two empty lists, may each be put to another use.
            return type(a) in (str, bytes, int, float) and bool(a == b)
        compared.add((id(a), id(b)))
        return len(ours) == len(theirs) and all(same(x, y, layers - 1) for x, y in zip(ours, theirs, strict=True))

    return same(one, other, _MOST_LAYERS)


def _parts(value: Any) -> list[Any] | None:
    """What a callable is made of. Only types are asked, because a lazy object would wake at ``isinstance``."""
    kind = type(value)
    if kind is FunctionType:
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [value.__code__, value.__globals__, *defaults, *map(_contents, value.__closure__ or ())]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if issubclass(kind, functools.partial):
        return [value.func, len(value.args), *value.args, *value.keywords, *value.keywords.values()]
    if kind is staticmethod:
        return [value.__func__]
    if kind is tuple:
        return list(value)
    if callable(value) and not issubclass(kind, type):  # a decorator that is a class, or a callable object
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return None
        return [*attributes, *attributes.values()] if attributes and not hasattr(kind, "__slots__") else None
    return None


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return cell
