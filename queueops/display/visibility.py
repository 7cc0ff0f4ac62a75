"""Whether a search may find a job: whether what it seeks is there with the job's secrets masked."""

import re
from collections.abc import Iterable

from queueops.display.payloads import readable
from queueops.masking import mask_for
from queueops.rules import payloads
from queueops.rules.masks import load
from queueops.rules.patterns import is_in_json


def is_visible(pattern: re.Pattern[str], task: str, payload: str, meta: str | None, texts: Iterable[str]) -> bool:
    if pattern.search(task):
        return True
    is_large = len(payload) >= payloads.LARGE
    listed = payloads.listed_secrets(meta) if is_large else None  # Going through a large payload is slow.
    mask = mask_for(task, payload if listed is None else "", meta)
    if any(pattern.search(text) and pattern.search(mask.text(text)) for text in sorted(texts, key=len)):
        return True
    if meta and is_in_json(pattern, readable(mask.meta)):
        return True
    if listed == [] and not mask.secrets:
        return is_in_json(pattern, readable(load(payload)))
    shown = (mask if listed is None else mask_for(task, payload, meta)).payload
    return bool(shown) and is_in_json(pattern, readable(shown))
