"""Task discovery imports each app's `tasks` module. This one stands in for the modules in QUEUEOPS_TASKS."""

import os
import traceback
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured

from queueops.site import environment


def load(name: str) -> None:
    if name.endswith(".py") or not all(part and "/" not in part for part in name.split(".")):
        raise ImproperlyConfigured(
            f"QUEUEOPS_TASKS takes module names, not paths: write shop.tasks for shop/tasks.py. It has {name!r}."
        )
    try:
        import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            problem = f"there is no such module in {os.getcwd()} or among the installed packages."
        else:
            problem = f"importing it failed:\n{traceback.format_exc().rstrip()}"
        raise ImproperlyConfigured(f"QUEUEOPS_TASKS names {name!r}, but {problem}") from error


for module in environment.task_modules():
    load(module)
