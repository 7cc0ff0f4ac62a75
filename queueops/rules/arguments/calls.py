"""Bind a call to its task's parameters, so that ``f(42)`` and ``f(order_id=42)`` are the same call.

Binding refuses nothing. A decorator may change what a function takes, so a call that does not fit is left as it is.
"""

import inspect
import itertools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from queueops.rules.arguments import callables, payloads

BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_MOST_SPELLINGS = 5000
_MOST_BYTES_SPELLED = 20 * payloads.MAX_BYTES


class TaskSignature(NamedTuple):
    """What a job passes to a task's function."""

    signature: inspect.Signature
    exact: bool  # If not, the signature was seen through a decorator, which may supply some of the arguments itself.

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments | None:
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError:
            return None

    def objection(self, count: int, names: Collection[str]) -> str | None:
        """Why a call with so many positional arguments, and these keywords, cannot fit. None if it may."""
        if not self.exact:
            return None
        args = [None] * count
        kwargs = dict.fromkeys(names)
        try:
            self.signature.bind_partial(*args, **kwargs)  # First, so that a misspelt name is not called a missing one.
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            return str(error)
        return None


_UNKNOWN = TaskSignature(inspect.signature(lambda *args, **kwargs: None), exact=False)


def signature_of(func: Callable[..., Any] | None, takes_context: bool) -> TaskSignature:
    """The signature of a task's function, seen through only those decorators that name no parameter of their own."""
    if func is None:
        return _UNKNOWN

    def decides(layer: Callable[..., Any]) -> bool:
        own = callables.job_signature(layer, takes_context, follow_wrapped=False)
        return inspect.ismethod(layer) or any(each.kind not in STARRED for each in own.parameters.values())

    inner = inspect.unwrap(func, stop=decides)
    return TaskSignature(callables.job_signature(inner, takes_context, follow_wrapped=False), exact=inner is func)


class Parameters(NamedTuple):
    """What it takes to compare two stored calls. The fields are plain values, because requests are pickled."""

    positional: tuple[str, ...] = ()
    positional_only: int = 0  # how many of those cannot go by keyword
    defaults: tuple[tuple[str, str], ...] = ()  # each name, with its default as JSON

    def normalised(self, payload: str) -> str:
        """The payload in one form for all spellings of a call: by keyword where allowed, and without defaults."""
        args, named = self._by_name(payload)
        return json.dumps([args, named], sort_keys=True)

    def has_spelling(self, payload: str, digest: str) -> bool:
        """Whether ``digest`` is that of this call, however it was spelled. A key keeps no more of its payload."""
        most = min(_MOST_SPELLINGS, _MOST_BYTES_SPELLED // len(payload))
        spellings = itertools.chain([payload], itertools.islice(self._spellings(payload), most))
        return any(payloads.digest(spelling) == digest for spelling in spellings)

    def _by_name(self, payload: str) -> tuple[list[Any], dict[str, Any]]:
        """The arguments that can go only by position, and the others that differ from their defaults."""
        args, kwargs = json.loads(payload)
        names = self.positional[self.positional_only : len(args)]
        if len(args) <= len(self.positional) and kwargs.keys().isdisjoint(names):
            kwargs |= zip(names, args[self.positional_only :], strict=True)
            args = args[: self.positional_only]
        defaults = dict(self.defaults)
        return args, {name: value for name, value in kwargs.items() if defaults.get(name) != as_json(value)}

    def _spellings(self, payload: str) -> Iterator[str]:
        """The payloads of the same call, with defaults spelled out and keyword arguments given by position."""
        only_by_position, named = self._by_name(payload)
        taken = self.positional[: len(only_by_position)]
        left_out = {name: json.loads(text) for name, text in self.defaults if name not in named and name not in taken}
        for spelled_out in _subsets(list(left_out)):
            args = list(only_by_position)
            kwargs = named | {name: left_out[name] for name in spelled_out}
            yield json.dumps([args, kwargs])
            if len(args) != self.positional_only:
                continue
            for name in self.positional[self.positional_only :]:
                if name not in kwargs:
                    break
                args.append(kwargs.pop(name))
                yield json.dumps([args, kwargs])


def parameters_of(task: TaskSignature, stored_defaults: Mapping[str, Any]) -> Parameters:
    """The task's ``Parameters``. ``stored_defaults`` has the defaults that JSON can carry, as a payload holds them."""
    parameters = task.signature.parameters
    positional = tuple(callables.positional_names(task.signature))
    positional_only = [name for name, each in parameters.items() if each.kind is Parameter.POSITIONAL_ONLY]
    defaults = [(name, as_json(value)) for name, value in stored_defaults.items() if name not in positional_only]
    if not task.exact:  # What the caller leaves out may come from the decorator, and not from the default.
        defaults = []
    return Parameters(positional, len(positional_only), tuple(defaults))


def as_json(value: Any) -> str:
    """Text that tells ``1`` from ``1.0`` and ``True``, and ignores the order of keys."""
    return json.dumps(value, sort_keys=True)


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Every subset, the likeliest first: a caller spells out few of the defaults, or nearly all."""
    for size in sorted(range(len(names) + 1), key=lambda size: min(size, len(names) - size)):
        yield from itertools.combinations(names, size)
