"""The log levels of a project that has chosen none: INFO for its own code, and no change for libraries.

At INFO, libraries such as httpx log whole URLs, and a webhook's URL is a secret.
"""

import functools
import logging
import os
import site
from contextlib import suppress

from django.conf import settings

from queueops import registry


def let_info_through(level_of_libraries: int) -> dict[logging.Logger, int]:
    """Returns the levels that it has replaced."""
    root = logging.getLogger()
    before = {root: root.level}
    for name in _installed_packages() - _own_packages():
        logger = logging.getLogger(name)
        if logger.level == logging.NOTSET:
            before[logger] = logging.NOTSET
            logger.level = level_of_libraries
    root.setLevel(min(root.level, logging.INFO))  # This clears the cached levels of all loggers.
    return before


def put_back(levels: dict[logging.Logger, int]) -> None:
    for logger, level in levels.items():
        logger.level = level
    logging.getLogger().setLevel(levels[logging.getLogger()])


@functools.cache
def _installed_packages() -> frozenset[str]:
    names = {"asyncio"}
    for folder in (*site.getsitepackages(), site.getusersitepackages()):
        with suppress(OSError):
            names.update(entry.removesuffix(".py") for entry in os.listdir(folder))
    return frozenset(filter(str.isidentifier, names))


def _own_packages() -> set[str]:
    """A project may itself be installed like a library. The backport of django.tasks logs as Django's own does."""
    modules = [
        "queueops",
        "django_tasks",
        settings.SETTINGS_MODULE or "",
        *(task.__module__ for task in registry.available_tasks()),
    ]
    return {module.partition(".")[0] for module in modules}
