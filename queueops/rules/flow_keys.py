"""From a task's options and a job's arguments to the job's line, rate and unique value."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules import flow, payloads
from queueops.rules.flow import Debounce, Flow
from queueops.rules.options import Limit
from queueops.rules.text import message_of, storable

Arguments = Callable[[str], tuple[Sequence[Any], Mapping[str, Any]]]  # reads a payload as the task's function takes it

_VALUE_LENGTH = 140  # which leaves room in a key for a rate's name


class FlowKeys:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._task: str = options["name"]
        self.rate = flow.rate_of(options)
        self.ordered, self.rate_is_split = "ordered_by" in options, "rate_by" in options
        self.unique: bool = options.get("unique", False)
        self.debounce = Debounce(options["debounce"], options["debounce_max"]) if "debounce" in options else None
        self.used = bool(self.rate or self.ordered or self.unique)

    def of(self, payload: str, arguments: Arguments, limit: Limit | None) -> Flow | None:
        """This calls the ``_by`` functions, and raises ``InvalidJob`` if one fails."""
        if not self.used:
            return None
        line, rate, unique = None, self.rate, None
        if self.ordered:
            line = flow.fitted(f"{self._task}:{self._value('ordered_by', payload, arguments)}")
        if rate and self.rate_is_split:
            rate = rate._replace(value=flow.fitted(self._value("rate_by", payload, arguments), _VALUE_LENGTH))
        if self.unique:
            by = "unique_by" in self._options
            value = self._value("unique_by", payload, arguments) if by else payloads.digest(payload)
            unique = flow.digest(f"{self._task}\0{value}")
        return Flow(line, rate, unique, limit)

    def are_missing_from(self, stored: Flow | None) -> bool:
        """Whether a job lacks a value that only a ``_by`` function can give."""
        stored = stored or Flow()
        has_rate_value = stored.rate is not None and stored.rate.value is not None
        return (self.ordered and not stored.line) or (self.rate_is_split and not has_rate_value)

    def applied_to(self, stored: Flow | None, limit: Limit | None) -> Flow:
        """A stored job's flow under these options. It calls no function: the values stay as they were enqueued."""
        stored, rate = stored or Flow(), self.rate
        if rate and self.rate_is_split and stored.rate:
            rate = rate._replace(value=stored.rate.value)
        return stored._replace(rate=rate, limit=limit)

    def _value(self, option: str, payload: str, arguments: Arguments) -> str:
        try:
            args, kwargs = arguments(payload)
            return _as_text(self._options[option](*args, **kwargs))
        except Exception as error:
            said = f"{type(error).__name__}: {storable(message_of(error), 2000)}".removesuffix(": ")
            raise InvalidJob(f"{option} of {self._task} failed on these arguments: {said}") from error


def _as_text(value: object) -> str:
    """The same in every process."""
    if isinstance(value, set | frozenset):
        return str(sorted(map(repr, value)))
    if isinstance(value, Iterator) or (text := f"{value}") == object.__repr__(value):
        raise TypeError(f"it returned a {type(value).__name__}, which has no text to compare; return an id or a name")
    return text
