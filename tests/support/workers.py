"""Real `runworker` processes, and other management commands, on a test's database."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.servers import is_alive, sqlite_locked, suspend
from tests.support.waiting import DEADLINE, wait_until

ROOT = Path(__file__).parents[2]

# Quick retries. The lease keeps its default, so that a stall on a busy machine never looks like a crash.
QUICK = {"BACKOFF_BASE": 0.01, "BACKOFF_MAX": 0.05}

# Leaving out the web side makes each process start sooner.
HEADLESS = {
    "INSTALLED_APPS": [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_htmx",
        "queueops",
        "tests.support.shop",
    ],
    "ROOT_URLCONF": None,
}


def stop_tree(process):
    """Parents first: one that still runs can start another child, and cannot stop while it waits for a stopped one."""
    with contextlib.suppress(psutil.NoSuchProcess):
        suspend(process)
        for child in process.children():
            stop_tree(child)


class Process:
    """One command, with everything it and its children print."""

    def __init__(self, command, env, log, database_settings, pipe=None):
        self.log = log
        self.database_settings = database_settings
        self.seen = set()
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": pipe or output, "stderr": pipe or output}
            self.popen = subprocess.Popen(command, env=env, cwd=ROOT, start_new_session=True, **streams)
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def descendants(self):
        """Every live process seen below this one, now or earlier."""
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.seen.update(psutil.Process(self.pid).children(recursive=True))
        return [process for process in self.seen if is_alive(process)]

    def registration(self):
        """Wait for this worker's row, and return it."""
        from queueops.models import Worker

        def registered():
            assert self.running, f"The worker exited with {self.popen.returncode}:\n{self.output}"
            return Worker.objects.filter(pid=self.pid).first()

        return wait_until(registered)

    def signal(self, number, *, descendants=False):
        others = self.descendants()
        self.popen.send_signal(number)
        for process in others if descendants else ():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def freeze(self):
        """A server ends a frozen worker's transaction. On SQLite it would keep its lock, so it is frozen with none."""
        on_sqlite = self.database_settings["ENGINE"].endswith("sqlite3")
        with sqlite_locked(self.database_settings) if on_sqlite else contextlib.nullcontext():
            self.freeze_anywhere()

    def freeze_anywhere(self):
        """Returns once every thread has stopped. The signal takes a moment, in which one could still take a lock."""
        stop_tree(psutil.Process(self.pid))
        for process in self.descendants():  # Those that have lost their parent.
            stop_tree(process)

    def thaw(self):
        self.signal(signal.SIGCONT, descendants=True)

    def wait(self, timeout=DEADLINE):
        return self.popen.wait(timeout)

    def stop(self):
        """Ask for a graceful shutdown, and return the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        """SIGKILL the whole tree, as a power cut would."""
        self.signal(signal.SIGKILL, descendants=True)
        self.wait()
        wait_until(lambda: not self.descendants())


class Workers:
    def __init__(self, database_settings, directory):
        self.database_settings = database_settings
        self.directory = directory
        self.started = []
        self.tasks = []  # Modules for every process to import.

    def python(self, *args, tasks=(), settings=None, env=None, pipe=None, **queueops):
        """Start Python with the test project's settings.

        Upper-case keywords go into settings.QUEUEOPS, `settings` replaces any other setting, and `tasks` names
        modules to import along with the shop's tasks. With `pipe`, what it prints goes to that descriptor.
        """
        overrides = {
            **HEADLESS,
            "DATABASES": {"default": self.database_settings},
            "QUEUEOPS": QUICK | queueops,
            "EXTRA_TASK_MODULES": [*self.tasks, *tasks],
            **(settings or {}),
        }
        env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.support.settings",
            "QUEUEOPS_TEST_SETTINGS": json.dumps(overrides),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "",  # Or hundreds of processes would each compile the project again.
            **(env or {}),
        }
        log = self.directory / f"process-{len(self.started)}.log"
        self.started.append(Process([sys.executable, *map(str, args)], env, log, self.database_settings, pipe))
        return self.started[-1]

    def manage(self, *args, **options):
        return self.python("-m", "django", *args, **options)

    def start(self, *flags, **options):
        """Start `runworker` and return at once."""
        return self.manage("runworker", *flags, **options)

    def burst(self, *flags, **options):
        """Run `runworker --burst` to its successful end."""
        worker = self.start("--burst", *flags, **options)
        assert worker.wait() == 0, worker.output
        return worker

    def close(self):
        for process in self.started:
            process.kill()
