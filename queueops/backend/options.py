"""A backend's ``OPTIONS``. Settings cannot import models or tasks, so they name them, and are read on first use."""

import builtins
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from queueops import registry
from queueops.backend import lookup
from queueops.exceptions import InvalidJob
from queueops.rules.declarations import HOOKS, Options
from queueops.rules.text import message_of

# Every option of a task can be a backend's, and is honoured when a job runs, unless it is listed here.
_NOT_FOR_A_BACKEND = {
    *("name", "queue_name", "priority", "typed"),
    *("cron", "timezone", "every", "overlap"),
    *("max_running_by", "rate_by", "ordered_by", "line_name", "unique", "unique_by", "debounce", "debounce_max"),
}
NAMES = tuple(name for name in Options.__annotations__ if name not in _NOT_FOR_A_BACKEND)
BY_PATH = ("retry_on", "discard_on", *HOOKS)
NOT_FOR_A_TASK = {
    "name": "django.tasks names a task after its module and function. For another name, use @queueops.task.",
    "typed": "django.tasks passes arguments as plain JSON. For typed ones, use @queueops.task.",
}
_ABOUT_RETRIES = ("max_attempts", "backoff_base", "backoff_max", "retry_on")


def with_retry_rule(given: Mapping[str, Any]) -> dict[str, Any]:
    """The framework has no retries, so a task's author expects none. Any option about them asks for them."""
    if any(given.get(option) is not None for option in _ABOUT_RETRIES):
        return dict(given)
    return {**given, "retry_on": ()}


def with_exceptions(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options with classes in place of their paths. Raises ``InvalidJob``."""
    found = dict(given)
    for option in ("retry_on", "discard_on"):
        if (value := found.get(option)) is not None:
            items = value if isinstance(value, list | tuple | set | frozenset) else [value]
            found[option] = tuple(_exception(option, item) if isinstance(item, str) else item for item in items)
    return found


def hook_called(option: str, path: str) -> object:
    """A task of either kind, by its dotted path or by its name. Raises ``InvalidJob``."""
    try:
        return _imported(option, path)
    except InvalidJob:
        with suppress(Exception):  # the first error says what is wrong with the module
            if found := lookup.find(path):
                return found
        if task := registry.find_available(path):
            return task
        raise


def _exception(option: str, path: str) -> object:
    return getattr(builtins, path, None) or _imported(option, path)


def _imported(option: str, path: str) -> object:
    """Unlike ``import_string``, it finds a class inside a class, such as a model's ``DoesNotExist``."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        said = f"{type(error).__name__}: {message_of(error)}"
        raise InvalidJob(f"{option} names {path!r}, which cannot be imported: {said}") from error
