"""From a task's options and a job's arguments to the job's limit, line, rate and unique value."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules import flow
from queueops.rules.arguments import payloads
from queueops.rules.arguments.calls import Parameters, TaskSignature
from queueops.rules.flow import Debounce, Flow
from queueops.rules.flow.by_functions import ByFunction
from queueops.rules.options import Limit
from queueops.rules.text import message_of, storable

Arguments = Callable[[str], tuple[Sequence[Any], Mapping[str, Any]]]  # reads a payload as the task's function takes it

_BY_OPTIONS = ("max_running_by", "ordered_by", "rate_by", "unique_by")
_VALUE_LENGTH = 140  # which leaves room in a key for a rate's name


class FlowKeys:
    """Works out the ``Flow`` of one task's jobs.

    The methods that take a payload call the ``_by`` functions, and raise ``InvalidJob`` if one fails.
    """

    def __init__(self, options: Mapping[str, Any], signature: TaskSignature, arguments: Arguments) -> None:
        self._task: str = options["name"]
        self._arguments = arguments
        self._functions = {name: ByFunction(options[name], signature) for name in _BY_OPTIONS if name in options}
        for option, function in self._functions.items():
            if unknown := function.unknown_name():
                takes = ", ".join(signature.signature.parameters)
                raise InvalidJob(f"{option} takes {unknown!r}, but {self._task}({takes}) has no such argument.")
        self.has_functions = bool(self._functions)
        self.rate = flow.rate_of(options)
        self.ordered = "ordered_by" in options
        self.rate_is_split = "rate_by" in options
        self.unique: bool = options.get("unique", False)
        self.debounce = Debounce(options["debounce"], options["debounce_max"]) if "debounce" in options else None
        self.line_name: str | None = options.get("line_name")
        self.limit_name: str | None = options.get("limit_name")
        breaker = options.get("breaker") or None
        self.breaker: str | None = self._task if breaker is True else breaker
        self.used = bool(self.rate or self.ordered or self.unique or self.limit_name or self.breaker)

    def of(self, payload: str, parameters: Parameters, limit: Limit | None) -> Flow | None:
        """The flow of a new job."""
        if not self.used:
            return Flow(limit=limit) if limit else None
        found = self.filled_in(None, payload, limit)
        if not self.unique:
            return found
        if "unique_by" in self._functions:
            value = self.value("unique_by", payload)
        else:
            value = payloads.digest(parameters.normalised(payload))
        return found._replace(unique=unique_digest(self._task, value))

    def filled_in(self, stored: Flow | None, payload: str, limit: Limit | None) -> Flow:
        """A job's flow under these options, with the line and the rate's value that it lacks."""
        found = self.applied_to(stored, limit)
        if self._lacks_line(found):
            value = self.value("ordered_by", payload)
            found = found._replace(
                line=flow.fitted(f"{self.line_name or self._task}:{value}"), line_name=self.line_name
            )
        if self.rate_is_split and found.rate and found.rate.value is None:
            value = flow.fitted(self.value("rate_by", payload), _VALUE_LENGTH)
            found = found._replace(rate=found.rate._replace(value=value))
        return found

    def are_missing_from(self, stored: Flow | None) -> bool:
        """Whether a job lacks the value of ``ordered_by`` or ``rate_by``."""
        stored = stored or Flow()
        has_rate_value = stored.rate is not None and stored.rate.value is not None
        return self._lacks_line(stored) or (self.rate_is_split and not has_rate_value)

    def _lacks_line(self, stored: Flow) -> bool:
        """A line under another name is of no use: the jobs that come now would not wait behind it."""
        return self.ordered and not (stored.line and stored.line_name == self.line_name)

    def applied_to(self, stored: Flow | None, limit: Limit | None) -> Flow:
        """A stored job's flow under these options. No ``_by`` function is called: values stay as they were enqueued."""
        stored = stored or Flow()
        rate = self.rate
        if rate and self.rate_is_split and stored.rate:
            rate = rate._replace(value=stored.rate.value)
        limit_name = self.limit_name if limit else None
        return stored._replace(rate=rate, limit=limit, limit_name=limit_name, breaker=self.breaker)

    def value(self, option: str, payload: str) -> str:
        """What the ``_by`` function of ``option`` returns, as text. This is the one place where they are called."""
        try:
            args, kwargs = self._arguments(payload)
            return _as_text(self._functions[option](args, kwargs))
        except Exception as error:
            said = f"{type(error).__name__}: {storable(message_of(error), 2000)}".removesuffix(": ")
            raise InvalidJob(f"{option} of {self._task} failed on these arguments: {said}") from error


def unique_digest(task: str, value: str) -> str:
    return flow.digest(f"{task}\0{value}")


def _as_text(value: object) -> str:
    """The value as text that is the same in every process."""
    if isinstance(value, set | frozenset):
        return str(sorted(map(repr, value)))
    if not isinstance(value, Iterator):
        text = f"{value}"
        if text != object.__repr__(value):  # The default repr holds a memory address.
            return text
    raise TypeError(f"it returned a {type(value).__name__}, which has no text to compare; return an id or a name")
