"""The value of a job's line, rate or limit, fit to be shown. A function has made it from the job's arguments."""

from collections.abc import Iterator
from typing import Any

from queueops.display import words
from queueops.masking import mask_of
from queueops.models import Job
from queueops.rules.secrets.masks import MASKED, load

_IN_A_SENTENCE = 40  # characters


def line_name(job: Job) -> str:
    """With which the key of its line begins."""
    return (job.flow and job.flow.line_name) or job.task


def limit_name(job: Job) -> str:
    return (job.flow and job.flow.limit_name) or job.task


def of_line(job: Job) -> str | None:
    line = job.flow and job.flow.line
    return line.removeprefix(f"{line_name(job)}:") if line else None


def of_limit(job: Job) -> str | None:
    """None where the limit is not split by a value."""
    prefix = f"{limit_name(job)}:"
    # A key that was too long has lost its middle, which may be a part of the task's name.
    return job.limit.key.removeprefix(prefix) if job.limit and job.limit.key.startswith(prefix[:100]) else None


def masked(value: str, *jobs: Job) -> str:
    """The function may have disguised a secret. So if a job has one, the value shows only if an argument does."""
    return value if all(_may_show(value, job) for job in jobs) else MASKED


def whole(value: str, *jobs: Job) -> str:
    """Masked, and with no character that could break a line or reverse the words after it."""
    return words.printable(masked(value, *jobs)) or '""'


def short(value: str, *jobs: Job) -> str:
    """Both ends are kept, since either may be what tells it from others."""
    shown, half = whole(value, *jobs), _IN_A_SENTENCE // 2
    return shown if len(shown) <= _IN_A_SENTENCE else f"{shown[:half]}…{shown[1 - half :]}"


def _may_show(value: str, job: Job) -> bool:
    mask = mask_of(job)
    if (visible := mask.payload) is None:  # The row is damaged, so its secrets are not known.
        return False
    has_secret = visible != load(job.payload) or mask.meta != job.meta
    return not has_secret or value in _texts(visible)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
