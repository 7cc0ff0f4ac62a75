"""What ordinary projects do in their `manage.py`, their logging and their decorators."""

import time

import psutil
import pytest

from queueops.testing import run_jobs
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.waiting import wait_until
from tests.worker import decorated

TASKS = ["tests.worker.decorated"]
MANAGE = """
import os, signal, socket, sys
{}
from django.core.management import call_command, execute_from_command_line
{}
"""


@pytest.fixture
def manage_py(workers, tmp_path):
    def run(set_up, *words, last_line="execute_from_command_line(sys.argv)"):
        (tmp_path / "manage.py").write_text(MANAGE.format(set_up, last_line))
        return workers.python(tmp_path / "manage.py", *words, tasks=TASKS)

    return run


@pytest.mark.parametrize("command", [["runworker"], ["queueops", "worker"]])
def test_executors_are_set_up_as_their_worker_was(sqlite, manage_py, command):
    job = decorated.set_up.enqueue()
    worker = manage_py("sys.set_up_by = 'manage.py'; os.chdir('/')", *command, "--burst")
    assert (worker.wait(), fresh(job).result[0]) == (0, "manage.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "last_line",
    [
        "import django; django.setup(); call_command('runworker', '--burst')",
        "execute_from_command_line(['manage.py', 'runworker', '--burst'])",
    ],
)
def test_a_script_that_does_more_than_pass_its_arguments_on_is_not_run_again(sqlite, manage_py, last_line):
    job = decorated.set_up.enqueue()
    worker = manage_py("print('the script ran')", "worker", last_line=last_line)
    assert (worker.wait(), worker.output.count("the script ran"), where(job)) == (0, 1, "completed")


@pytest.mark.slow
def test_process_wide_settings_do_not_break_the_workers_own_sockets(database, manage_py):
    set_up = "socket.setdefaulttimeout(0.05); signal.signal(signal.SIGPIPE, signal.SIG_DFL)"
    worker = manage_py(f"{set_up}; signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "runworker")
    _, timeout, executor = reaches(decorated.set_up.enqueue(), "completed").result
    idle_since = time.monotonic()
    wait_until(lambda: time.monotonic() > idle_since + 4 * timeout)
    assert reaches(decorated.set_up.enqueue(), "completed").result[2] == executor

    psutil.Process(executor).kill()
    wait_until(lambda: "was killed by SIGKILL" in worker.output)
    reaches(decorated.set_up.enqueue(), "completed")


def test_a_worker_refuses_to_start_under_gevents_patches(sqlite, manage_py):
    job = decorated.set_up.enqueue()
    worker = manage_py("import gevent.monkey; gevent.monkey.patch_all()", "runworker")
    assert (worker.wait(), kinds(job)) == (1, ["enqueued"])
    assert "CommandError: gevent has monkey-patched this process" in worker.output


@pytest.mark.parametrize("in_a_test", [False, True])
def test_an_awaitable_that_a_handler_returns_is_awaited_and_a_generator_fails_at_once(sqlite, workers, in_a_test):
    tasks = decorated.asynchronous, decorated.too_slow, decorated.atomic, decorated.generator
    jobs = [each.enqueue() for each in tasks]
    run_jobs() if in_a_test else workers.burst(tasks=TASKS)
    awaited, _, atomic, generator = jobs = list(map(fresh, jobs))
    assert list(map(where, jobs)) == ["completed", "dead timeout", "dead error", "dead error"]
    assert awaited.result == decorated.asynchronous.call() == "awaited"
    assert (atomic.attempts, "atomic=True needs a plain def" in atomic.error) == (1, True)
    assert (generator.attempts, "returned a generator" in generator.error) == (1, True)


def test_each_line_is_logged_once_and_a_failure_with_its_traceback(sqlite, workers):
    logging = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"console": {"class": "logging.StreamHandler"}},
        "loggers": {"shop": {"handlers": ["console"], "level": "INFO"}},
    }
    job = decorated.warn_and_raise.enqueue()
    output = workers.burst(tasks=TASKS, settings={"LOGGING": logging}).output
    assert [output.count(text) for text in ("said once", "said by a library", 'raise ValueError("no good")')] == [1] * 3
    assert "said once" in job.logs.get().text
