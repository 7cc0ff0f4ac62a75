"""What is stored of a call of ``context.progress``."""

import json
import sys
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import storable

NOTE_LIMIT = 200
DATA_LIMIT = 4 * 1024  # bytes, as JSON
DATA_DEPTH = 16  # MariaDB refuses JSON that is nested 32 deep, and would fail the worker's whole cycle.


def checked(done: float, total: float | None, note: str, data: Any, mask: Mask) -> dict[str, Any]:
    """The job's progress, masked. It shares nothing with ``data``, which the handler may go on changing."""
    if not (_is_finite(done) and (total is None or _is_finite(total))):
        raise ValueError(f"progress takes finite numbers, not {done!r} of {total!r}.")
    done, total = json.loads(json.dumps([done, total]))  # plain numbers, whatever subclass they were
    progress = {"done": done, "total": total, "note": mask.cut(str(note), NOTE_LIMIT)}
    if data is not None:
        masked = mask.value(_small_copy(data))
        progress["data"] = _storable(masked, depth=0)
    return progress


def _is_finite(number: object) -> bool:
    """Unlike ``math.isfinite``, this does not overflow on a huge integer."""
    return isinstance(number, int | float) and abs(number) <= sys.float_info.max


def _small_copy(data: Any) -> Any:
    try:
        text = payloads.encode_within("data", data, DATA_LIMIT)
    except InvalidJob as refused:
        raise ValueError(f"progress takes JSON as its data, but {refused}") from None
    if text is None:
        raise ValueError(
            f"The data of progress is over the limit of 4 KiB ({DATA_LIMIT:,} bytes) as JSON; "
            "store it elsewhere and pass its id."
        )
    return json.loads(text)


def _storable(value: Any, depth: int) -> Any:
    """PostgreSQL's JSON has no room for NUL or a lone surrogate, so they are escaped as in the note."""
    if isinstance(value, str):
        return storable(value, DATA_LIMIT)
    if not isinstance(value, dict | list):
        return value
    if depth == DATA_DEPTH:
        raise ValueError(f"The data of progress is nested deeper than the limit of {DATA_DEPTH} levels; flatten it.")
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    return {storable(name, DATA_LIMIT): _storable(item, depth + 1) for name, item in value.items()}
