import pytest

from queueops.signals import attempt_finished, attempt_started
from queueops.testing import run_jobs
from tests.integrations import tasks
from tests.support.jobs import where
from tests.support.shop.tasks import echo, fail


@pytest.fixture
def connect():
    connected = []

    def connect(signal, receiver, **options):
        signal.connect(receiver, **options)
        connected.append((signal, receiver, options))

    yield connect
    for signal, receiver, options in connected:
        signal.disconnect(receiver, **options)


def test_signals_surround_each_attempt_of_sync_and_async_handlers(sqlite, connect):
    heard = []
    connect(attempt_started, lambda sender, context, **_: heard.append((sender, context.job_id, context.attempt)))
    connect(attempt_finished, lambda outcome, error, **_: heard.append((outcome.ending, type(error))))
    first, second = tasks.shaky.enqueue(failures=1), tasks.ashaky.enqueue()
    run_jobs(scheduled=True)
    assert heard == [
        *((tasks.shaky, first.id, 1), ("error", ConnectionError)),
        *((tasks.ashaky, second.id, 1), ("error", ConnectionError)),
        *((tasks.shaky, first.id, 2), ("returned", type(None))),
    ]


def test_a_receiver_can_listen_to_one_task(sqlite, connect):
    heard = []
    connect(attempt_started, lambda context, **_: heard.append(context.job_id), sender=fail)
    echo.enqueue()
    job = fail.using(priority=1).enqueue()
    run_jobs()
    assert heard == [job.id]


def test_a_receiver_that_raises_is_logged_and_changes_no_outcome(sqlite, connect, caplog):
    connect(attempt_started, lambda **_: 1 / 0)
    connect(attempt_finished, lambda **_: 1 / 0)
    jobs = [echo.enqueue(), tasks.ainvoice.enqueue("text")]
    run_jobs()
    assert [where(job) for job in jobs] == ["completed", "completed"]
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError] * 4
