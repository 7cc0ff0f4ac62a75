"""One version of queueops, installed in the app of project/ and run in real processes."""

import json
from dataclasses import dataclass
from pathlib import Path

from queueops.models import Worker
from tests.support.releases import importing_from
from tests.support.waiting import DEADLINE, wait_until
from tests.support.workers import Workers

SETTINGS = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_htmx",
        "queueops",
        "tests.upgrade.project",
    ],
    "TASKS": {"default": {"BACKEND": "queueops.backend.Backend", "QUEUES": [], "OPTIONS": {"max_attempts": 1}}},
}


@dataclass(frozen=True)
class Version:
    name: str
    code: Path  # The directory that holds its package.
    workers: Workers

    def python(self, *args):
        identity = {"QUEUEOPS_TEST_VERSION": self.name, "QUEUEOPS_TEST_CODE": str(self.code)}
        return self.workers.python(*args, settings=SETTINGS, env=importing_from(self.code) | identity)

    def manage(self, *args, timeout=DEADLINE):
        """Run a management command to its successful end."""
        return succeeded(self.python("-m", "django", *args), timeout)

    def start_script(self, function, *args):
        """Start a function of project/scripts.py."""
        return self.python("-m", "tests.upgrade.project.scripts", function, json.dumps(args))

    def script(self, function, *args):
        return json.loads(succeeded(self.start_script(function, *args)).splitlines()[-1])

    def start_worker(self, *flags):
        """Returns once it has registered."""
        worker = self.python("-m", "django", "runworker", *flags)
        wait_until(lambda: not worker.running or Worker.objects.filter(pid=worker.pid).exists())
        assert worker.running, worker.output
        return worker


def succeeded(process, timeout=DEADLINE):
    assert process.wait(timeout) == 0, process.output
    return process.output
