"""One annotation's values as plain JSON and back, with pydantic. Only typed tasks import this."""

import dataclasses
import json
import typing
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any

import pydantic
from django.db.models.base import ModelBase
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads, unset_fields
from queueops.rules.arguments.annotations import UNSET_NAMES, Misfit, Unset
from queueops.rules.arguments.typed_values import SECRETS, check_same, completed, without

_ERRORS_SHOWN = 3


class Conversion:
    def __init__(self, name: str, annotation: Any, default: Any, names: dict[str, Any]) -> None:
        if isinstance(default, FieldInfo):
            raise Misfit("its default is a Field(), which belongs in Annotated[...]")
        self._adapter = None if annotation in (Any, object) else _adapter(annotation, names)
        self.secret_names: set[str] = set()  # with "" for a secret that is in no named field
        for field, kind in _types_in(name, annotation, set()):
            if kind in (Iterable, Iterator, Generator, Callable):
                raise Misfit(f"JSON cannot carry every {kind.__name__}; use a list, or a name")
            if isinstance(kind, type) and issubclass(kind, SECRETS):
                self.secret_names.add(field)

    def dump(self, label: str, value: Any, unset: Unset) -> Any:
        """The value as plain JSON. Refuses what ``load`` would not give back as it is."""
        try:
            if self._adapter is None:
                payloads.check_value(label, value)
                return value
            value = self._validated(self._adapter, label, value)
            return self._first_that_comes_back(self._adapter, label, value, unset)
        except Misfit:
            raise
        except InvalidJob as error:
            raise Misfit(str(error).rstrip(".")) from None
        except Exception as error:  # from a serializer, or a validator that raises something other than ValueError
            said = without(value, f"{type(error).__name__}: {error}").rstrip(".")
            raise Misfit(f"{label} cannot be converted: {said}") from None

    def load(self, label: str, stored: Any) -> Any:
        if self._adapter is None:
            return stored
        # As JSON text, which is how even a strict model takes a date or a UUID from a string.
        text = json.dumps(stored)
        lists_unset_fields = UNSET_NAMES in text
        if lists_unset_fields:
            text = json.dumps(unset_fields.without_names(stored))
        try:
            value = self._adapter.validate_json(text, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            raise _misfit(label, error) from None
        if lists_unset_fields:
            unset_fields.restore(value, stored)
        return value

    def _validated(self, adapter: pydantic.TypeAdapter[Any], label: str, value: Any) -> Any:
        # Plain JSON, as from the command line, is read as the worker will read it. For a union that can differ.
        with suppress(InvalidJob, Misfit):
            payloads.check_value(label, value)
            return self.load(label, value)
        try:
            return adapter.validate_python(value, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            raise _misfit(label, error) from None

    def _first_that_comes_back(self, adapter: pydantic.TypeAdapter[Any], label: str, value: Any, unset: Unset) -> Any:
        """The first stored form from which the value loads unchanged. Raises the first misfit if there is none."""
        # A union may need a field that was left out, to tell its models apart.
        ways = [Unset.LEFT_OUT, Unset.NAMED] if unset is Unset.LEFT_OUT else [unset]
        misfits = []
        for way in ways:
            # A model's own __init__ or validator may know its fields only by their aliases.
            for by_alias in (False, True):
                try:
                    stored, back = self._dumped(adapter, label, value, way, by_alias=by_alias)
                    # Only an argument is refused for this. For a result it is too late: the work has been done.
                    if unset is Unset.LEFT_OUT:
                        unset_fields.check_same(label, value, back)
                    return stored
                except Misfit as misfit:
                    misfits.append(misfit)
        raise misfits[0]

    def _dumped(
        self, adapter: pydantic.TypeAdapter[Any], label: str, value: Any, unset: Unset, *, by_alias: bool
    ) -> tuple[Any, Any]:
        """What to store, and what comes back from it."""

        def plain(of: Any) -> Any:
            dumped = adapter.dump_python(of, mode="json", by_alias=by_alias, round_trip=True, warnings=False)
            dumped = completed(of, dumped)
            unset_fields.record(of, dumped, unset)
            return dumped

        stored = plain(value)
        payloads.check_value(label, stored)
        try:
            back = self.load(label, stored)
        except Misfit as misfit:
            raise Misfit(f"{label} could not be read back from JSON: {misfit}") from None
        check_same(label, value, back)
        # Nothing has converted the fields of an object that came ready-made, and 1 must be stored as Decimal(1) is.
        if isinstance(stored, list | dict):
            stored = plain(back)
        return stored, back


def _adapter(annotation: Any, names: dict[str, Any]) -> pydantic.TypeAdapter[Any]:
    try:
        adapter = pydantic.TypeAdapter(annotation)
        adapter.rebuild(_types_namespace=names)  # raises NameError if a field's annotation is still undefined
    except pydantic.PydanticSchemaGenerationError:
        for _, kind in _types_in("", annotation, set()):
            if isinstance(kind, ModelBase):
                said = f"{kind.__name__} is a Django model; take its primary key and load it in the task"
                raise Misfit(said) from None
        raise Misfit(
            f"pydantic cannot convert {annotation!r}; use a dataclass, a pydantic model or plain values"
        ) from None
    except pydantic.PydanticUserError as error:
        raise Misfit(error.message) from None
    return adapter


def _types_in(field: str, annotation: Any, seen: set[tuple[str, int]]) -> Iterator[tuple[str, Any]]:
    """Every type that an annotation is made of, each with the name of the nearest field."""
    kind = typing.get_origin(annotation) or annotation
    yield field, kind
    arguments = typing.get_args(annotation)
    if kind is typing.Annotated:
        arguments = arguments[:1]  # The rest is metadata.
    for inner in arguments:
        yield from _types_in(field, inner, seen)
    if (field, id(kind)) not in seen:
        seen.add((field, id(kind)))
        for name, inner in _fields_of(field, kind):
            yield from _types_in(name, inner, seen)


def _fields_of(field: str, kind: Any) -> Iterable[tuple[str, Any]]:
    """The name and the annotation of each field of ``kind``. What only wraps another type keeps the name ``field``."""
    if not isinstance(kind, type):  # A type alias or a NewType stands for another type.
        return [(field, getattr(kind, name)) for name in ("__value__", "__supertype__") if hasattr(kind, name)]
    if issubclass(kind, pydantic.RootModel):
        return [(field, kind.model_fields["root"].annotation)]
    if issubclass(kind, pydantic.BaseModel):
        fields = []
        for name, declared in kind.model_fields.items():
            for spelling in {name, declared.alias or name}:
                fields.append((spelling, declared.annotation))
        return fields
    if dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple):  # or a TypedDict, or a NamedTuple
        with suppress(NameError, TypeError):
            return typing.get_type_hints(kind).items()
        return getattr(kind, "__annotations__", {}).items()
    return ()


def _misfit(label: str, error: pydantic.ValidationError) -> Misfit:
    shown = [_sentence(label, each) for each in error.errors(include_url=False)[:_ERRORS_SHOWN]]
    more = error.error_count() - len(shown)
    if more:
        shown.append(f"and {more:,} more")
    return Misfit("; ".join(shown))


def _sentence(label: str, error: ErrorDetails) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    said = error["msg"]
    # Other messages than these two, such as a validator's own, may quote the value.
    if not said.startswith("Input should be ") and error["type"] != "missing":
        said = without(error["input"], said)
    return f"{label}{path[:200]}: {said[:300].rstrip('.')}"
