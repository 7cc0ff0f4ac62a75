"""The mask of a job, from the project's settings and its task's signature. Every layer uses this one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from queueops.conf import config
from queueops.rules.arguments import payloads
from queueops.rules.secrets.masks import Mask, load

if TYPE_CHECKING:
    from queueops.models import Job


class Names(NamedTuple):
    """What a task's code says about its arguments."""

    positional: Sequence[str] = ()
    typed_as_secret: tuple[str, ...] = ()


# The store masks too, and is below the registry of tasks. So the app hands this over when it is ready.
names_of: Callable[[str], Names] = lambda task_name: Names()  # noqa: E731


def mask_for(task_name: str, payload: str, meta: str | None = None, names: Names | None = None) -> Mask:
    names = names or names_of(task_name)
    return Mask(load(payload), config().mask + names.typed_as_secret, names.positional, meta and load(meta))


def mask_of(job: "Job") -> Mask:
    return mask_for(job.task, job.payload, job.meta_json)


def mask_for_texts(job: "Job") -> Mask:
    """As ``mask_of``. But of a job from ``queries.jobs.for_lists`` it reads no large payload, nor can it show one."""
    head = getattr(job, "head", None)
    if head is not None and len(head) < payloads.LARGE:
        return mask_for(job.task, head, job.meta_json)
    if head is not None and payloads.listed_secrets(job.meta_json) is not None:
        return mask_for(job.task, "", job.meta_json)
    return mask_of(job)
