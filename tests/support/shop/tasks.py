"""Tasks that any test may use. A worker also imports the modules given as `workers.start(tasks=[...])`."""

from importlib import import_module
from pathlib import Path

from django.conf import settings

import queueops
from tests.support.shop.models import Entry


@queueops.task(name="echo")
def echo(value=None):
    return value


@queueops.task(name="record")
def record(text):
    return Entry.objects.create(text=text).id


@queueops.task(name="fail", max_attempts=1)
def fail(message="out of stock"):
    raise RuntimeError(message)


@queueops.task(name="refuse")
def refuse(message="card stolen"):
    raise queueops.PermanentError(message)


@queueops.task(name="hold", takes_context=True)
def hold(context, until):
    """Runs until the file `until` exists, or until it is aborted."""
    while not Path(until).exists():
        context.sleep(0.02)
    return context.attempt


for module in settings.EXTRA_TASK_MODULES:
    import_module(module)
