from collections import Counter

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from queueops.models import Worker
from tests.support.databases import connected_to
from tests.support.jobs import kinds, where
from tests.support.shop.tasks import echo
from tests.worker import false_starts, handlers

pytestmark = [pytest.mark.usefixtures("logging_left_alone"), pytest.mark.slow_on_servers]


@pytest.fixture
def logging_left_alone(caplog):
    caplog.set_level("WARNING", "queueops")  # runworker would otherwise set a level that outlasts the test.


def test_a_signal_or_error_at_any_point_of_start_up_leaves_nothing_behind(database, workers, board):
    echo.enqueue()
    assert workers.python("-m", false_starts.__name__).wait() == 0
    nothing = [[point, mishap, 0, 0] for point in false_starts.POINTS for mishap in ("signal", "error")]
    assert board.notes("left") == nothing


def test_invalid_options_give_a_clear_error_and_claim_nothing(database, settings):
    job = echo.enqueue()
    for flags, given, message in [
        (["--concurrency=0"], {}, "--concurrency must be"),
        (["--processes=-1"], {}, "--processes must be"),
        (["--max-memory=0"], {}, "--max-memory must be"),
        (["--queues=a,,b"], {}, "--queues must be"),
        (["--standby"], {}, "needs --exclusive"),
        ([], {"LEASE": 0}, "LEASE.* more than 0"),
        ([], {"LEASE": 5, "HEARTBEAT": 5}, "HEARTBEAT.* shorter than"),
        ([], {"MAX_ATTEMPTS": 0}, "MAX_ATTEMPTS.* at least 1"),
        ([], {"BACKOFF_BASE": float("nan")}, "BACKOFF_BASE"),
        ([], {"LEESE": 5}, "did you mean 'LEASE'"),
    ]:
        settings.QUEUEOPS = given
        with pytest.raises(CommandError, match=message):
            call_command("runworker", "--burst", *flags)
    assert (kinds(job), Worker.objects.count()) == (["enqueued"], 0)


def test_missing_migrations_are_named_and_never_applied(database):
    with connected_to(database.server.create_database("unmigrated")):
        with pytest.raises(CommandError, match=r"0001_initial.*manage.py migrate"):
            call_command("runworker", "--burst")
        assert connection.introspection.table_names() == []


def test_an_in_memory_database_is_refused(sqlite):
    with connected_to({**sqlite.settings, "NAME": ":memory:"}), pytest.raises(CommandError, match="in-memory"):
        call_command("runworker", "--burst")


@pytest.mark.parametrize("flag", [["--thread"], ["--thread", "4"]], ids=" ".join)
def test_the_thread_flag_is_accepted_with_a_warning_and_has_no_effect(sqlite, workers, flag):
    served, other = echo.using(queue_name="mail").enqueue(), echo.enqueue()
    output = workers.burst("--queues=mail,sms", *flag).output
    assert "--thread is deprecated" in output and "8 slots" in output
    assert (where(served), where(other)) == ("completed", "ready")


def test_each_executor_process_takes_its_share_of_the_jobs(sqlite, workers, board):
    jobs = [handlers.wait.enqueue() for _ in range(5)]
    worker = workers.start("--processes", 2, "--concurrency", 2)
    assert list(Counter(board.wait_for("started", 4)).values()) == [2, 2]
    assert (worker.pid in board.notes("started"), where(jobs[-1])) == (False, "ready")
