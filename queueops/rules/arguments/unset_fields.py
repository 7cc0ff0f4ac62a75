"""Carry through JSON which fields a pydantic model was given, for handlers that use ``exclude_unset``.

A field that was not given is left out where its default is sure to be the same in the worker. Any other, such as one
with ``default_factory=uuid4``, is stored with its value, and the model's object lists its name.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic

from queueops.rules.arguments.annotations import UNSET_NAMES, Misfit, Unset
from queueops.rules.arguments.typed_values import attributes, contents

_CONSTANT_FACTORIES = (list, dict, set)


def record(value: Any, dumped: Any, how: Unset) -> None:
    """Leave out or list the unset fields in ``dumped``, in place. It must have all the fields of ``value``."""
    if how is Unset.AS_SET:
        return
    for model, stored in _models(value, dumped):
        named = []
        for name in type(model).model_fields:
            key = _key_of(model, name, stored)
            if key is None or name in model.model_fields_set:
                continue
            if how is Unset.LEFT_OUT and _has_constant_default(model, name):
                del stored[key]
            else:
                named.append(name)
        if named:
            stored[UNSET_NAMES] = named


def without_names(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {key: without_names(item) for key, item in stored.items() if key != UNSET_NAMES}
    if isinstance(stored, list):
        return [without_names(item) for item in stored]
    return stored


def restore(value: Any, stored: Any) -> None:
    """Mark the fields that ``stored`` lists as unset in ``value``, which was made from ``without_names(stored)``."""
    for model, fields in _models(value, stored):
        names = fields.get(UNSET_NAMES)
        if isinstance(names, list):
            model.model_fields_set.difference_update(map(str, names))


def check_same(label: str, given: Any, back: Any) -> None:
    """Raise ``Misfit`` if two values that are otherwise equal differ in which fields are unset."""
    if sorted(_unset_in(given)) != sorted(_unset_in(back)):
        raise Misfit(
            f"a model in {label} would come back from JSON with other fields counting as set, as happens inside a "
            "set or under a serializer of its own; set them all, or pass the models in a list"
        )


def _unset_in(value: Any) -> Iterator[str]:
    if isinstance(value, pydantic.BaseModel) and not isinstance(value, pydantic.RootModel):
        yield from type(value).model_fields.keys() - value.model_fields_set
    for item in contents(value) or ():
        yield from _unset_in(item)


def _models(value: Any, stored: Any) -> Iterator[tuple[pydantic.BaseModel, dict[str, Any]]]:
    """Each model in the value with its JSON object, innermost first. A set's items cannot be paired with theirs."""
    if isinstance(value, pydantic.RootModel):
        yield from _models(value.root, stored)
    elif isinstance(stored, list):
        if isinstance(value, list | tuple | deque) and len(value) == len(stored):
            for item, stored_item in zip(value, stored, strict=True):
                yield from _models(item, stored_item)
    elif isinstance(stored, dict):
        fields = attributes(value)
        if fields is not None:
            for name, item in fields.items():
                key = _key_of(value, name, stored)
                if key is not None:
                    yield from _models(item, stored[key])
            if isinstance(value, pydantic.BaseModel):
                yield value, stored
        elif isinstance(value, Mapping) and len(value) == len(stored):
            # A TypedDict may have put the same keys in another order.
            keys = value.keys() if value.keys() == stored.keys() else stored.keys()
            for item, stored_key in zip(value.values(), keys, strict=True):
                yield from _models(item, stored[stored_key])


def _key_of(owner: Any, name: str, stored: Mapping[str, Any]) -> str | None:
    """The key under which a field is stored: its name or its alias."""
    field = getattr(type(owner), "__pydantic_fields__", {}).get(name)
    for key in (name, field and field.serialization_alias):
        if key in stored:
            return str(key)
    return None


def _has_constant_default(model: pydantic.BaseModel, name: str) -> bool:
    """Whether the field still holds a default that the worker will give it too."""
    field = type(model).model_fields[name]
    value = getattr(model, name)
    if field.default_factory is None:
        return bool(value == field.default)
    return field.default_factory in _CONSTANT_FACTORIES and not value
