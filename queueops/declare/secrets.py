"""Record with a new job those of its secrets that its readers could not find for themselves."""

import sys
from typing import TYPE_CHECKING, Any

from queueops import registry
from queueops.conf import config
from queueops.context.base import current
from queueops.masking import Names, mask_for
from queueops.rules.arguments import payloads
from queueops.rules.arguments.callables import job_signature, positional_names
from queueops.rules.declarations import is_django_task
from queueops.rules.secrets.secret_names import is_secret

if TYPE_CHECKING:
    from queueops.declare.base import BaseTask


def listed_in_meta(task: "BaseTask", payload: str, meta: str | None) -> str | None:
    """A reader may lack the task's code, cannot know what the enqueuing job held secret, and reads no large payload."""
    names, words = task.argument_names(), config().mask
    needs_the_code = names.typed_as_secret or any(is_secret(name, words) for name in names.positional)
    is_large = len(payload) >= payloads.LARGE
    secrets: set[str] = set()
    if is_large or needs_the_code:
        secrets |= mask_for(task.name, payload, names=names).secrets
    if secrets and not is_large:
        secrets -= mask_for(task.name, payload, names=Names()).secrets
    if task.hooks and meta:  # A hook gets the meta, without the payload that tells its secrets.
        secrets |= mask_for(task.name, payload, names=names).secrets_in(meta)
    if enqueuer := current.get():
        secrets |= enqueuer.mask.secrets_in(f"{payload} {meta or ''} {task.options.get('key', '')}")
    return payloads.listing_secrets(meta, secrets) if secrets or is_large else meta


def names_of(task_name: str) -> Names:
    """For a stored job. A task of ``django.tasks`` is known once its module has been imported."""
    if task := registry.find_available(task_name):
        return task.argument_names()
    # It may have been declared on another backend, and enqueued with using(backend=...).
    module, _, name = task_name.rpartition(".")
    found: Any = vars(sys.modules[module]).get(name) if sys.modules.get(module) else None
    if not is_django_task(found):
        return Names()
    return Names(positional_names(job_signature(found.func, found.takes_context)))
