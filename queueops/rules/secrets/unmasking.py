"""Put the secrets back into arguments that a person has edited in their masked form."""

import json
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules.secrets.masks import MASKED


def is_masked(value: Any) -> bool:
    """Also by what a slip of the keys has left of a mask, which must not be stored in its secret's place."""
    text = json.dumps(value, ensure_ascii=False)
    return MASKED[:2] in text or f'"{MASKED[0]}"' in text


def restored_call(typed: list[Any], shown: list[Any], real: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Each is ``[args, kwargs]``. A positional argument is secret for its place, so it cannot move."""
    before = dict(enumerate(zip(shown[0], real[0], strict=False)))
    args = []
    for place, item in enumerate(typed[0]):
        was_shown, was = before.get(place, (None, None))
        args.append(restored(item, was_shown, was, f"args[{place}]"))
    return args, restored(typed[1], shown[1], real[1], "kwargs")


def restored(typed: Any, shown: Any, real: Any, path: str) -> Any:
    """``typed``, with the ``real`` value in each place where what was ``shown`` has been left as it was."""
    if not is_masked(typed):
        return typed
    if _text(typed) == _text(shown):
        return real
    if isinstance(typed, dict) and isinstance(shown, dict) and len(shown) == len(real):
        old = dict(zip(shown, real, strict=True))  # A name, too, is masked if it holds a secret.
        found = {}
        for name, item in typed.items():
            was_shown, was = (shown[name], real[old[name]]) if name in old else (None, None)
            real_name = old[name] if name in old else restored(name, None, None, f"{path}[{name!r}]")
            found[real_name] = restored(item, was_shown, was, f"{path}[{name!r}]")
        return found
    if isinstance(typed, list) and isinstance(shown, list):
        return _items(typed, shown, real, path)
    raise InvalidJob(
        f"{path} holds {MASKED}, but no longer just as it was shown, so the secret cannot be put back. "
        "Undo that change, or type the whole value."
    )


def _items(typed: list[Any], shown: list[Any], real: list[Any], path: str) -> list[Any]:
    """An item that has moved must keep its own secret, and never get its neighbour's."""
    places: dict[str, list[int]] = {}
    for place, item in enumerate(shown):
        places.setdefault(_text(item), []).append(place)
    origins = [places.get(_text(item), []) for item in typed]
    in_place = len(typed) == len(shown) and all(place in origin for place, origin in enumerate(origins) if origin)
    found = []
    for place, (item, origin) in enumerate(zip(typed, origins, strict=True)):
        source = place if in_place else origin[0] if len(origin) == 1 else None
        was_shown, was = (None, None) if source is None else (shown[source], real[source])
        found.append(restored(item, was_shown, was, f"{path}[{place}]"))
    return found


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
