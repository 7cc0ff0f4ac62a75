"""Find and import the modules that declare tasks."""

import pkgutil
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

from queueops.conf import config, names_our_mail_backend
from queueops.exceptions import InvalidJob
from queueops.rules import mail
from queueops.rules.text import message_of


@dataclass(frozen=True)
class Failure:
    """A task module that does not import."""

    module: str
    error: BaseException
    advice: str

    @property
    def problem(self) -> str:
        if not self.advice:
            return message_of(self.error)
        frames = traceback.extract_tb(self.error.__traceback__)
        lines = [f" ({frame.filename}:{frame.lineno})" for frame in frames if frame.name == "<module>"]
        error = f"{type(self.error).__name__}: {message_of(self.error)}".rstrip(". :")
        return f"The task module {self.module} does not import: {error}{lines[-1] if lines else ''}."

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}".rstrip()


def import_all() -> list[Failure]:
    """Import each app's ``tasks`` and what ``IMPORTS`` names, with their submodules. One failure stops no other."""
    failures: list[Failure] = []
    for app in apps.get_app_configs():
        name = f"{app.name}.tasks"
        if not is_excluded(name) and module_has_submodule(app.module, "tasks"):
            # The standalone site's module stands in for others, and explains its own failures.
            failures += _import_tree(name, "" if app.name == "queueops.site" else _mend_or_exclude(app.name))
    for name in config().imports:
        failures += _import_tree(name, "Mend it, or correct QUEUEOPS['IMPORTS'], which names it.")
    if names_our_mail_backend():
        import_module(mail.TASK_MODULE)
    return list({failure.module: failure for failure in failures}.values())


def is_excluded(module: str) -> bool:
    """Whether ``EXCLUDE_APPS`` names the module's app, or the module or a package of it within that app."""
    app, excluded = apps.get_containing_app_config(module), config().exclude_apps
    if app and not names_of(app).isdisjoint(excluded):
        return True
    inside = f"{app.name}." if app else ""
    return any(name.startswith(inside) and f"{module}.".startswith(f"{name}.") for name in excluded)


def names_of(app: AppConfig) -> set[str]:
    """Each way that a project may refer to an app."""
    return {app.name, app.label, f"{type(app).__module__}.{type(app).__qualname__}"}


def may_declare_tasks(name: str) -> bool:
    """Judge a module by the last part of its name. Importing a script would run it, and tests need their tools."""
    unwanted = name in ("__main__", "conftest", "migrations", "test", "tests") or name.startswith("test_")
    return name.isidentifier() and not unwanted


def _import_tree(name: str, advice: str) -> Iterator[Failure]:
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        yield Failure(name, error, advice and _advice_on(error, advice))
        return
    if apps.is_installed(name):  # an app that happens to be called "tasks" is full of other things
        return
    for found in pkgutil.iter_modules(vars(module).get("__path__", ())):
        child = f"{name}.{found.name}"
        # What IMPORTS names inside an excluded app is wanted whole.
        if may_declare_tasks(found.name) and child not in config().exclude_apps:
            yield from _import_tree(child, _mend_or_exclude(child))


def _advice_on(error: BaseException, usual: str) -> str:
    """A mistake in a task's declaration is not mended by leaving its module out."""
    if isinstance(error, TypeError) and "task() got an unexpected keyword argument" in message_of(error):
        return "Django 6.0's @task passes no options on to its backend. Use Django 6.1, or @queueops.task."
    is_declaration = isinstance(error, InvalidJob) or message_of(error).startswith("@task ")
    return "Mend its declaration." if is_declaration else usual


def _mend_or_exclude(name: str) -> str:
    return f"Mend it or, if it holds no task for queueops, add {name!r} to QUEUEOPS['EXCLUDE_APPS']."
