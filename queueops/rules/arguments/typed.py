"""``typed=True``: arguments and results are converted by their annotations."""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured

from queueops.exceptions import ArgumentsDoNotFit, InvalidJob
from queueops.rules.arguments import annotations, callables
from queueops.rules.arguments.annotations import Misfit, Unset
from queueops.rules.arguments.calls import TaskSignature

if TYPE_CHECKING:
    from queueops.rules.arguments.conversion import Conversion

Call = tuple[Sequence[Any], Mapping[str, Any]]

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_RESULT = "return"  # which no parameter can be called


class _Undefined(InvalidJob):
    """An annotation names something that does not exist, or not yet."""


class _Argument(NamedTuple):
    parameter: str
    label: str  # what an error calls the argument
    value: Any


class Converter:
    """Converts the arguments and the result of one task.

    Arguments stay where the caller put them, by position or by keyword, and defaults are not stored.
    """

    def __init__(self, name: str, func: Callable[..., Any], takes_context: bool) -> None:
        if not importlib.util.find_spec("pydantic"):
            raise ImproperlyConfigured(f"{name} has typed=True, which needs pydantic: pip install 'queueops[typed]'.")
        self.name = name
        self._func = func
        self._signature = callables.job_signature(func, takes_context)
        self.signature = TaskSignature(self._signature, exact=True)  # A call that does not fit it is refused.
        parameters = self._signature.parameters.values()
        self._positional = [each.name for each in parameters if each.kind in _BY_POSITION]
        self._keywords = {each.name for each in parameters if each.kind in _BY_KEYWORD}
        self._starred = {each.kind: each.name for each in parameters}
        self._local_names = annotations.local_names(func)
        self._built: dict[str, Conversion] | None = None
        with suppress(_Undefined):  # The name may be defined further down in the module, so the first use looks again.
            self._conversions()

    def dump_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], unset: Unset = Unset.LEFT_OUT) -> Call:
        """The arguments as plain JSON values. Raises ``InvalidJob``."""
        from queueops.rules.arguments.conversion import Conversion
        from queueops.rules.arguments.typed_values import check_size

        try:
            self._bind(args, kwargs)
            check_size("payload", [(each.label, each.value) for each in self._arguments(args, kwargs)])
            return self._convert(args, kwargs, functools.partial(Conversion.dump, unset=unset))
        except Misfit as misfit:
            raise InvalidJob(f"{self.name} cannot be called like this: {misfit}.") from None

    def dump_argument(self, name: str, value: Any) -> Any:
        """One argument as a plain JSON value. Raises ``InvalidJob``."""
        try:
            return self._conversions()[name].dump(name, value, Unset.LEFT_OUT)
        except Misfit as misfit:
            raise InvalidJob(f"{misfit}.") from None

    def load_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Stored arguments, as the function wants them. Raises ``ArgumentsDoNotFit``."""
        from queueops.rules.arguments.conversion import Conversion

        try:
            self._bind(args, kwargs)
            return self._convert(args, kwargs, Conversion.load)
        except Misfit as misfit:
            said = f"The stored arguments do not fit {self.name} as it is declared here: {misfit}."
            raise ArgumentsDoNotFit(said) from None
        except InvalidJob as error:
            raise ArgumentsDoNotFit(str(error)) from None

    def dump_result(self, value: Any) -> Any:
        """The result as a plain JSON value. Raises ``InvalidJob``."""
        from queueops.rules.arguments.typed_values import check_size

        try:
            check_size("result", [("result", value)])
            # With all its fields, because a result is also read as plain JSON.
            return self._conversions()[_RESULT].dump("result", value, Unset.NAMED)
        except Misfit as misfit:
            raise InvalidJob(f"{misfit}.") from None

    def load_result(self, value: Any) -> Any:
        """A stored result, as the function returned it. Raises ``ValueError``."""
        try:
            return self._conversions()[_RESULT].load("result", value)
        except Misfit as misfit:
            raise ValueError(f"The stored result does not fit {self.name} as it is declared here: {misfit}.") from None

    def secret_names(self) -> tuple[str, ...]:
        """The parameters and fields that are annotated as secrets, such as ``SecretStr``."""
        try:
            conversions = self._conversions()
        except InvalidJob:
            return ()
        names: set[str] = set()
        for conversion in conversions.values():
            names |= conversion.secret_names
        return tuple(sorted(name for name in names if name))

    def returns_secret(self) -> bool:
        """Whether the result holds a secret that no field's name would mask."""
        try:
            return "" in self._conversions()[_RESULT].secret_names
        except InvalidJob:
            return False

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        try:
            self._signature.bind_partial(*args, **kwargs)  # first, so that a misspelt name is the one that is reported
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Misfit(f"{str(error)[:300]}; it takes ({', '.join(self._signature.parameters)})") from None

    def _convert(self, args: Sequence[Any], kwargs: Mapping[str, Any], how: Callable[..., Any]) -> Call:
        conversions = self._conversions()
        values = [how(conversions[each.parameter], each.label, each.value) for each in self._arguments(args, kwargs)]
        return values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[_Argument]:
        """The positional arguments, and then the keyword arguments."""
        for name, value in zip(self._positional, args, strict=False):
            yield _Argument(name, name, value)
        for place, value in enumerate(args[len(self._positional) :]):
            name = self._starred[Parameter.VAR_POSITIONAL]
            yield _Argument(name, f"{name}[{place}]", value)
        for key, value in kwargs.items():
            name = key if key in self._keywords else self._starred[Parameter.VAR_KEYWORD]
            yield _Argument(name, key[:100], value)

    def _conversions(self) -> "dict[str, Conversion]":
        if self._built is None:
            signature = callables.signature(self._func)  # afresh: Python 3.14 evaluates annotations as it is asked
            found = {name: signature.parameters[name] for name in self._signature.parameters}
            built = {name: self._conversion(name, each.annotation, each.default) for name, each in found.items()}
            self._built = built | {_RESULT: self._conversion(_RESULT, signature.return_annotation, None)}
            self._local_names = {}
        return self._built

    def _conversion(self, name: str, annotation: Any, default: Any) -> "Conversion":
        from queueops.rules.arguments.conversion import Conversion

        if name == _RESULT:
            what = f"The return annotation of {self.name}"
        else:
            what = f"The annotation of {name!r} in {self.name}"
        names = annotations.global_names(self._func) | self._local_names
        try:
            resolved = annotations.resolve(annotation, names)
            if name == _RESULT:
                return Conversion("", annotations.of_result(resolved), default, names)
            return Conversion(name, resolved, default, names)
        except (NameError, AttributeError) as error:  # AttributeError: from a module that is still being imported
            raise _Undefined(
                f"{what} cannot be resolved: {str(error).splitlines()[0]}. typed=True needs it while the program "
                "runs, so import it in the task's module, and not only under TYPE_CHECKING."
            ) from None
        except (Misfit, TypeError, SyntaxError) as error:
            raise InvalidJob(f"{what} cannot be used with typed=True: {str(error).rstrip('.')}.") from None
