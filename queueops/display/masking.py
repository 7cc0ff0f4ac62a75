"""A job's values as masked text. What a job writes is masked as it is stored, but older rows and keys were not."""

import json
import re
from collections.abc import Iterable
from typing import Any

from queueops import registry
from queueops.conf import config
from queueops.display import words
from queueops.masking import mask_for
from queueops.models import Job, Step
from queueops.rules.masks import MASKED, Mask, load
from queueops.rules.patterns import is_in_json
from queueops.rules.text import storable
from queueops.rules.workflows import Failure


def mask_of(job: Job) -> Mask:
    return mask_for(job.task, job.payload, job.meta_json)


def readable(masked: Any, indent: int | None = None) -> str:
    """A lone surrogate, which no page can carry, stays escaped."""
    return json.dumps(masked, indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()


def detail(text: str, mask: Mask, indent: int | None = None) -> str:
    """A result or a traceback. JSON that was cut to fit can no longer be masked, so it is withheld."""
    if (value := load(text)) is not None:
        return readable(mask.value(value), indent)
    return "A result too large to show." if text.startswith(("{", "[")) else mask.text(text)


def result(job: Job, mask: Mask, indent: int | None = None) -> str:
    task = registry.find_available(job.task)
    if job.result_json and task and task.converter and task.converter.returns_secret():
        return MASKED
    return detail(job.result_json or "", mask, indent)


def step_result(step: Step, mask: Mask) -> str:
    if step.failure == Failure.KEPT:
        raised = load(step.result_json or "").get("raised")
        return f"{f'It raised {raised}' if raised else 'It was cancelled'}, and the handler went on without it."
    return storable(detail(step.result_json or "", mask), 300)


def progress(job: Job, mask: Mask) -> dict[str, Any] | None:
    if not job.progress:
        return None
    amount = words.share_done(job.progress["done"], job.progress["total"])
    return {**job.progress, "amount": amount, "note": mask.text(job.progress["note"])}


def is_visible(pattern: re.Pattern[str], task: str, payload: str, meta: str | None, texts: Iterable[str]) -> bool:
    """Whether a search may find a job: whether what it seeks is there with the job's secrets masked."""
    if pattern.search(task):
        return True
    mask = mask_for(task, payload, meta)
    if any(pattern.search(text) and pattern.search(mask.text(text)) for text in sorted(texts, key=len)):
        return True
    if meta and is_in_json(pattern, readable(mask.meta)):
        return True
    # Masking only the secret fields is far quicker, and settles most matches that must not count.
    outside_them = Mask(words=config().mask).value(load(payload))
    if not is_in_json(pattern, readable(outside_them)):
        return False
    return bool(mask.payload) and is_in_json(pattern, readable(mask.payload))
