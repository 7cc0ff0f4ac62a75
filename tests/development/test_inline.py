import signal
from contextlib import closing

import pytest
from django.core.management import CommandError, call_command

import queueops
from queueops.models import Job, Worker
from queueops.store import db as store_db
from tests.development import handlers
from tests.development.terminal import CTRL_C, Terminal
from tests.support.waiting import wait_until


def state_of(job):
    job.refresh_from_db()
    return job.state


@pytest.mark.slow_on_servers
def test_inline_runs_every_kind_of_job_on_the_workers_own_main_thread(database, workers, board):
    handlers.awaiting.enqueue()
    handlers.failing_in_a_step.enqueue()
    queueops.get_task("no.such.task").enqueue()
    handlers.terminating_a_new_child.enqueue()

    worker = workers.burst("--inline", tasks=[handlers.__name__], env={"TEST_SLOW_FORKS": "1"})

    awaiting, failing, unknown, forking, stepping = Job.objects.order_by("id")
    assert awaiting.result == stepping.result == [worker.pid, True]
    assert (stepping.attempts, stepping.progress["done"], len(board.notes("charged"))) == (2, 1, 1)
    assert [log.text.count("attempt") for log in stepping.logs.all()] == [1, 1]
    assert (failing.state, failing.steps.get().owner_left, unknown.state) == ("quarantined", True, "dead")
    assert forking.result == -signal.SIGTERM
    assert not Worker.objects.exists()


@pytest.mark.slow
def test_a_person_can_sit_in_the_debugger_past_the_lease_and_the_timeout_and_then_stop_a_job(database, workers, board):
    job = handlers.debugged.enqueue()
    with closing(Terminal(workers, "runworker", "--inline", tasks=[handlers.__name__], LEASE=2)) as terminal:
        terminal.expect("(Pdb)")
        stopped_at = store_db.now()
        terminal.type(CTRL_C)
        terminal.expect("KeyboardInterrupt")
        wait_until(lambda: (store_db.now() - stopped_at).total_seconds() > 2.5)
        terminal.type("p answer * 7\n")
        terminal.expect("42")
        terminal.type("continue\n")
        terminal.expect("debugged completed")
        assert (state_of(job), job.attempts, job.result) == ("completed", 1, 6)

        handlers.debugged_async.enqueue()
        terminal.expect("(Pdb)")
        terminal.type("continue\n")
        terminal.expect("debugged_async completed")

        cancelled = handlers.deaf.enqueue()
        board.wait_for("deaf")
        queueops.cancel(cancelled.id, actor="test")
        wait_until(lambda: state_of(cancelled) == "cancelled")

        interrupted = handlers.deaf.enqueue()
        board.wait_for("deaf", 2)
        terminal.type(CTRL_C)
        terminal.expect("Stopping: 1 running job")
        terminal.type(CTRL_C)
        assert terminal.process.wait() == 0
    assert (state_of(interrupted), interrupted.reason, len(board.notes("cleaned up"))) == ("ready", "interrupted", 2)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--inline", "--processes", "2"], "cannot have --processes 2"),
        (["--inline", "--concurrency", "8"], "cannot have --concurrency 8"),
        (["--inline", "--max-memory", "100"], "--inline has none"),
        (["--reload"], "cannot be used through call_command"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(monkeypatch, flags, said):
    monkeypatch.setattr("queueops.management.commands.runworker._log_to_console", lambda verbosity: None)
    with pytest.raises(CommandError, match=said):
        call_command("runworker", *flags)
