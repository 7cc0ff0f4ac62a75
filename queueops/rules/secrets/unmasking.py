"""Put the secrets back into arguments that a person has edited in their masked form."""

import json
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules.secrets.masks import MASKED


def is_masked(value: Any) -> bool:
    """Whether the value holds a mask, or what a typing slip left of one. Neither may be stored in a secret's place."""
    text = json.dumps(value, ensure_ascii=False)
    return MASKED[:2] in text or f'"{MASKED[0]}"' in text


def restored_call(typed: list[Any], shown: list[Any], real: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The edited call with its secrets put back. Each parameter is ``[args, kwargs]``.

    A positional argument is secret for its place, so it cannot move.
    """
    before = dict(enumerate(zip(shown[0], real[0], strict=False)))
    args = []
    for place, item in enumerate(typed[0]):
        was_shown, was = before.get(place, (None, None))
        args.append(restored(item, was_shown, was, f"args[{place}]"))
    kwargs = restored(typed[1], shown[1], real[1], "kwargs")
    return args, kwargs


def restored(typed: Any, shown: Any, real: Any, path: str) -> Any:
    """``typed``, with the ``real`` value in each place where what was ``shown`` has been left as it was."""
    if not is_masked(typed):
        return typed
    if _text(typed) == _text(shown):
        return real
    if isinstance(typed, dict) and isinstance(shown, dict) and len(shown) == len(real):
        return _fields(typed, shown, real, path)
    if isinstance(typed, list) and isinstance(shown, list):
        return _items(typed, shown, real, path)
    raise InvalidJob(
        f"{path} holds {MASKED}, but no longer just as it was shown, so the secret cannot be put back. "
        "Undo that change, or type the whole value."
    )


def _fields(typed: dict[str, Any], shown: dict[str, Any], real: dict[str, Any], path: str) -> dict[str, Any]:
    """Restore a dict. A name, too, is masked if it holds a secret."""
    real_names = dict(zip(shown, real, strict=True))
    found = {}
    for name, item in typed.items():
        item_path = f"{path}[{name!r}]"
        if name in real_names:
            real_name = real_names[name]
            found[real_name] = restored(item, shown[name], real[real_name], item_path)
        else:
            new_name = restored(name, None, None, item_path)
            found[new_name] = restored(item, None, None, item_path)
    return found


def _items(typed: list[Any], shown: list[Any], real: list[Any], path: str) -> list[Any]:
    """Restore a list. An item that has moved must keep its own secret, and never get its neighbour's."""
    places: dict[str, list[int]] = {}
    for place, item in enumerate(shown):
        places.setdefault(_text(item), []).append(place)
    origins = [places.get(_text(item), []) for item in typed]
    in_place = len(typed) == len(shown) and all(place in origin for place, origin in enumerate(origins) if origin)
    found = []
    for place, (item, origin) in enumerate(zip(typed, origins, strict=True)):
        if in_place:
            was_shown, was = shown[place], real[place]
        elif len(origin) == 1:
            source = origin[0]
            was_shown, was = shown[source], real[source]
        else:
            was_shown, was = None, None
        found.append(restored(item, was_shown, was, f"{path}[{place}]"))
    return found


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
