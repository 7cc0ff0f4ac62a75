"""Checks of the project's tasks.

All are warnings. An error would stop ``migrate`` and ``runserver``, which need no task, and a worker refuses by itself
to start without a task module.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.urls import get_resolver

from queueops import conf, registry
from queueops.checks.unimported import unimported_task_modules
from queueops.registry import discovery
from queueops.rules.options import queue_name_warning

Messages = Iterator[checks.CheckMessage]


@checks.register("queueops")
def check_tasks(**kwargs: Any) -> list[checks.CheckMessage]:
    if conf.parse(getattr(settings, "QUEUEOPS", {}))[1]:
        return []  # check_settings reports it, and without the settings nobody knows what to import
    if getattr(settings, "ROOT_URLCONF", None):
        # Django's own checks import the URLs, before or after this one, so a worker knows what the views import.
        get_resolver().urlconf_module  # noqa: B018
    return [*_modules(), *_exclusions(), *_queue_names(), *_backend_tasks()]


def _modules() -> Messages:
    failures = registry.import_failures()
    for failure in failures:
        hint = f"No worker starts like this. {failure.advice}".rstrip()
        yield checks.Warning(failure.problem, hint, id="queueops.W101")
    if failures:
        return  # a module that failed may be the one that imports the others
    for module in unimported_task_modules():
        yield checks.Warning(
            f"{module} declares tasks, but workers do not import it: its jobs may end dead, and its crons never fire.",
            f"Add {module!r} to QUEUEOPS['IMPORTS'].",
            id="queueops.W102",
        )


def _backend_tasks() -> Messages:
    for fault in registry.faults_of_backend_tasks():
        if not fault.startswith("TASKS["):  # check_backends reports those of the setting
            yield checks.Warning(fault, "It cannot be enqueued, and its schedule never fires.", id="queueops.W106")


def _exclusions() -> Messages:
    installed = {name for app in apps.get_app_configs() for name in discovery.names_of(app)}
    packages = (*(f"{app.name}." for app in apps.get_app_configs()), *(f"{name}." for name in conf.config().imports))
    for name in conf.config().exclude_apps:
        if name not in installed and not (name.startswith(packages) and _exists(name)):
            yield checks.Warning(
                f"QUEUEOPS['EXCLUDE_APPS'] has {name!r}, which is neither an installed app nor a module of one.",
                "Write the app as INSTALLED_APPS does, or remove it.",
                id="queueops.W103",
            )


def _exists(module: str) -> bool:
    """Without importing it or its packages, which may be why it is excluded."""
    top, *inner = module.split(".")
    spec = find_spec(top)
    paths = [Path(place, *inner) for place in (spec and spec.submodule_search_locations) or ()]
    return any(path.is_dir() or any(path.parent.glob(f"{path.name}.*")) for path in paths)


def _queue_names() -> Messages:
    users = {task.queue_name: task.name for task in registry.available_tasks()}
    for alias, entry in conf.our_backends().items():
        users |= dict.fromkeys(map(str, entry.get("QUEUES", ())), f"TASKS[{alias!r}]")
    for queue, user in users.items():
        if warning := queue_name_warning(queue):
            hint = "Rename the queue, and keep such a worker until the jobs under the old name are done."
            yield checks.Warning(warning, hint, user, "queueops.W105")
