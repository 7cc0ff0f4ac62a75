"""Errors in words, without the payload's secrets."""

from queueops.display import masking
from queueops.models import Event
from queueops.queries.causes import CauseGroup
from queueops.rules.masks import Mask
from queueops.rules.messages import BLANK
from queueops.rules.text import ERROR_LIMIT, storable


def cause_message(group: CauseGroup) -> str:
    mask = masking.mask_of(group.sample)
    # If the error was stored unmasked, so was the cause, where blanking has changed the secret past recognition.
    if group.message and mask.text(group.sample.error) == group.sample.error:
        return mask.text(group.message) if group.message != BLANK else f"Various, such as {_example(group, mask)}"
    return "Latest: " * (group.count > 1) + _example(group, mask)


def _example(group: CauseGroup, mask: Mask) -> str:
    return mask.text(group.sample_note)[:255]


def sample_traceback(group: CauseGroup) -> str:
    return masking.mask_of(group.sample).text(group.sample.error)


def late_outcome(event: Event, mask: Mask) -> str:
    return f"{mask.text(event.note)}\n{storable(masking.detail(event.detail, mask), ERROR_LIMIT)}".strip()
