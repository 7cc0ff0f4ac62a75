"""Describe the worker's Django project, so that an executor can become a copy of it."""

import os
import pickle
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.db import connections

from queueops import registry
from queueops.protocol import Boot


def describe() -> Boot:
    modules = {task.func.__module__ for task in registry.all_tasks() if task.func}
    names = ["QUEUEOPS", "TASKS"] if os.environ.get("DJANGO_SETTINGS_MODULE") else filter(str.isupper, dir(settings))
    return Boot(
        settings=_picklable({name: getattr(settings, name) for name in names if hasattr(settings, name)}),
        databases={alias: _picklable(connections[alias].settings_dict) for alias in connections},
        modules=sorted(modules - {"__main__"}),
    )


def _picklable(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        try:
            pickle.dumps(value)
        except Exception:
            continue  # the executor has its own from the settings module
        kept[name] = value
    return kept
