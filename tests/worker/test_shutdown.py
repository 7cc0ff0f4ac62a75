import signal

from queueops.models import Worker
from queueops.store import workers as registrations
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers


def test_a_signal_stops_claims_and_lets_handlers_finish_and_a_second_skips_the_grace(database, workers, board):
    finishing, endless = handlers.wait.enqueue(), handlers.wait.enqueue("never")
    worker = workers.start(SHUTDOWN_GRACE=600)
    board.wait_for("started", 2)
    worker.signal(signal.SIGINT, descendants=True)  # As systemd does: every process of the service gets it.
    wait_until(Worker.objects.filter(stopping=True).exists)

    too_late = echo.enqueue()
    board.open("go")
    reaches(finishing, "completed")
    assert (worker.running, where(endless)) == (True, "running")
    assert worker.stop() == 0
    assert (where(endless), kinds(too_late)) == ("ready interrupted", ["enqueued"])
    assert (Worker.objects.count(), worker.descendants()) == (0, [])


def test_after_the_grace_handlers_are_aborted_and_never_recorded_as_completed(database, workers, board):
    jobs = [task.enqueue() for task in (handlers.wait, handlers.await_gate, handlers.return_when_aborted)]
    last_chance = handlers.wait.using(max_attempts=1).enqueue()
    worker = workers.start(SHUTDOWN_GRACE=0.1)
    board.wait_for("started", 4)
    assert worker.stop() == 0
    assert [(where(job), fresh(job).result) for job in jobs] == [("ready interrupted", None)] * 3
    assert where(last_chance) == "dead interrupted"


def test_a_handler_that_ignores_the_shutdown_is_killed_and_its_job_handed_back(sqlite, workers, board):
    job, worker = handlers.ignore_aborts.enqueue(), workers.start(SHUTDOWN_GRACE=0)
    board.wait_for("started")
    worker.descendants()
    registrations.ask_to_stop(worker.registration().id, actor="ops")
    assert worker.wait() == 0
    assert (where(job), worker.descendants()) == ("ready interrupted", [])
