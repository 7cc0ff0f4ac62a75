"""Whether a search may find a job: whether what it seeks is there with the job's secrets masked."""

import re
from collections.abc import Iterable

from queueops.display.jobs.payloads import readable
from queueops.masking import mask_for
from queueops.rules.arguments import payloads
from queueops.rules.patterns import is_in_json
from queueops.rules.secrets.masks import Mask, load

_AROUND = 200  # characters on either side of a match, beyond the longest secret
_STUB = 20  # characters


def is_visible(pattern: re.Pattern[str], task: str, payload: str, meta: str | None, texts: Iterable[str]) -> bool:
    if pattern.search(task):
        return True
    # Going through a large payload is slow, and its job lists all its secrets.
    is_listed = len(payload) >= payloads.LARGE and payloads.listed_secrets(meta) is not None
    mask = mask_for(task, "" if is_listed else payload, meta)
    if any(pattern.search(text) and pattern.search(mask.text(text)) for text in sorted(texts, key=len)):
        return True
    if meta and is_in_json(pattern, readable(mask.meta)):
        return True
    if is_listed:
        unmasked = readable(load(payload))
        if not is_in_json(pattern, unmasked):
            return False
        if _first_match_survives_masking(pattern, unmasked, mask):
            return True
        mask = mask_for(task, payload, meta)
    shown = mask.payload
    return bool(shown) and is_in_json(pattern, readable(shown))


def _first_match_survives_masking(pattern: re.Pattern[str], text: str, mask: Mask) -> bool:
    """Only the text around it is masked."""
    if not (match := pattern.search(text)):
        return False
    margin = _AROUND + max((len(readable(secret)) for secret in mask.secrets), default=0)
    start, end = max(match.start() - margin, 0), match.end() + margin
    masked = mask.text(text[start:end])
    # Either end may have cut through a secret, and left too little of it to be recognised.
    return bool(pattern.search(masked[_STUB if start else 0 : -_STUB if end < len(text) else None]))
