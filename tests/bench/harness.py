"""Run one measure for one contender, in a process and a database of its own."""

import contextlib
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from tests.bench.relay import far_from
from tests.support.programs import find_program
from tests.support.releases import importing_from

_numbers = itertools.count()


@contextlib.contextmanager
def new_database(server):
    name = f"bench{next(_numbers)}"
    yield server.create_database(name)
    server.drop_database(name)  # Or its vacuum and its dirty pages would weigh on the next trial.


def installed(databases):
    """Those of the comma-separated databases that can be measured here."""
    names = databases.split(",")
    if "mariadb" in names and not (find_program("mariadbd") and find_spec("MySQLdb")):
        print("MariaDB or mysqlclient is not installed, so it is left out.")
        names.remove("mariadb")
    return names


def environment_for(database, contender, scratch, details):
    """The detail `code` names a directory to import queueops from, in place of this checkout."""
    described = {"contender": contender, "database": database, "stamps": f"{scratch}/stamps"}
    environment = {"BENCH_TRIAL": json.dumps(described | details), "DJANGO_SETTINGS_MODULE": "tests.bench.settings"}
    return environment | (importing_from(details["code"]) if "code" in details else {})


def trial_on(database, measure, contender="queueops", **details):
    """`measure` is "module.function" in this folder. It gets the contender, and returns JSON."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = environment_for(database, contender, scratch, details)
        command = [sys.executable, "-m", "tests.bench.harness", measure]
        printed = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def trial(server, measure, contender="queueops", **details):
    with new_database(server) as database:
        return trial_on(database, measure, contender, **details)


def setting(name, default=None):
    return json.loads(os.environ["BENCH_TRIAL"]).get(name, default)


@contextlib.contextmanager
def worker():
    """Its log goes to a file, as it would in production. With the detail `far`, its database is a millisecond away."""
    described = json.loads(os.environ["BENCH_TRIAL"])
    with contextlib.ExitStack() as stack:
        if setting("far"):
            described["database"]["PORT"] = stack.enter_context(far_from(described["database"]["PORT"]))
        yield stack.enter_context(_worker(os.environ | {"BENCH_TRIAL": json.dumps(described)}))


@contextlib.contextmanager
def _worker(environment):
    with open(f"{setting('stamps')}.log", "a") as log:
        command = [sys.executable, "-m", "tests.bench.harness", "work"]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0)
    try:
        yield process
    except BaseException:
        sys.stderr.write(Path(log.name).read_text()[-3000:])
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def workers():
    """As many as the trial asks for. It gives the first."""
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(worker()) for _ in range(setting("workers", 1))]
        yield started[0]


def stamps(count, timeout=300, process=None):
    """Wait until `count` stamped jobs have started. Returns each one's stamp and start."""
    file, deadline = Path(setting("stamps")), time.monotonic() + timeout
    while len(lines := file.read_text().splitlines() if file.exists() else []) < count:
        assert time.monotonic() < deadline, f"only {len(lines)} of {count} stamped jobs started"
        assert process is None or process.poll() is None, "the worker has exited"
        time.sleep(0.005)
    return [tuple(map(float, line.split())) for line in lines]


def main(measure):
    import django

    django.setup()
    from tests.bench.contenders import CONTENDERS

    contender = CONTENDERS[setting("contender")]()
    if measure == "work":
        return contender.work()
    contender.install()
    module, _, function = measure.partition(".")
    print(json.dumps(getattr(importlib.import_module(f"tests.bench.{module}"), function)(contender)), flush=True)
    return os._exit(0)  # Some peers leave threads behind.


if __name__ == "__main__":
    main(sys.argv[1])
