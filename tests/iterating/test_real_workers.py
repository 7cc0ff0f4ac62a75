"""Backfills in real workers, which are stopped, killed and frozen."""

import signal
import time

import pytest

import queueops
from queueops.models import Step
from queueops.rules.cursors import Cursor
from tests.iterating import tasks
from tests.iterating.tasks import add_accounts, backfill, backfill_asynchronously, changes, crawl
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow_on_servers

crawl_alone = queueops.task(name="crawl_alone", takes_context=True, max_running=1)(crawl.func)
crawl_carefully = queueops.task(name="crawl_carefully", takes_context=True, on_crash="quarantine")(crawl.func)


@queueops.task(takes_context=True)
def crawl_in_short_steps(context):
    for number in range(500):
        context.iterate(f"site {number}", [0.2, 0.2], lambda chunk: time.sleep(chunk[0]), chunk=1)


@pytest.fixture
def workers(workers, board):
    workers.tasks += [tasks.__name__, __name__]
    return workers


def done(job):
    stored = Step.objects.filter(job_id=job.id).values_list("cursor_json", flat=True).first()
    return Cursor.decoded(stored).done if stored else 0


def advances(job, by=1):
    before = done(job)
    wait_until(lambda: done(job) >= before + by)


def yields(job):
    return list(job.events.filter(kind="yielded").values_list("note", flat=True))


@pytest.mark.parametrize(
    ("task", "atomic", "expected"),
    [
        (backfill, True, {1: 50}),
        pytest.param(backfill, False, {1: 40, 2: 10}, marks=pytest.mark.slow),
        pytest.param(backfill_asynchronously, True, {1: 50}, marks=pytest.mark.slow),
    ],
)
def test_a_kill_inside_a_chunk_repeats_nothing_or_that_chunk(database, workers, board, task, atomic, expected):
    add_accounts(50)
    job = task.enqueue(atomic=atomic, stop_after=3)
    worker = workers.start()
    board.wait_for("inside")
    worker.kill()
    board.open("go on")
    workers.start()
    assert reaches(job, "completed").result == 50
    assert changes() == expected


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mariadb")
def test_a_worker_frozen_inside_a_chunk_neither_holds_its_rows_nor_commits_them(database, workers, board):
    add_accounts(50)
    job = backfill.enqueue(stop_after=3)
    frozen = workers.start(LEASE=3)
    board.wait_for("inside")
    frozen.freeze()
    board.open("go on")
    workers.start()
    reaches(job, "completed")

    frozen.thaw()
    wait_until(lambda: "late_outcome" in kinds(job))
    assert changes() == {1: 50}


@pytest.mark.slow
def test_a_million_rows_are_each_changed_once_through_deploys_kills_and_freezes(database, workers):
    add_accounts(1_000_000)
    job = backfill.enqueue(chunk=1000, pause=0.01)
    for fault in ["stop", "kill", "freeze"] * 2:
        worker = workers.start(LEASE=6)
        advances(job, by=20_000)
        getattr(worker, fault)()
        if fault == "freeze":
            successor = workers.start(LEASE=6)
            advances(job, by=20_000)
            worker.thaw()
            advances(job, by=20_000)
            worker.stop()
            successor.stop()
    assert done(job) < 1_000_000

    workers.start()
    wait_until(lambda: fresh(job).finished_at, timeout=200, interval=0.5)
    assert (fresh(job).result, changes()) == (1_000_000, {1: 1_000_000})
    assert kinds(job).count("recovered") >= 4 and "Its worker is shutting down." in yields(job)


@pytest.mark.parametrize("delay", [0, pytest.param(0.1, marks=pytest.mark.slow)])
def test_it_yields_its_slot_to_a_job_that_waits_and_uses_no_attempt(database, workers, board, delay):
    job = crawl.enqueue()
    workers.start("--concurrency", 1)
    advances(job)
    reaches(echo.using(run_after=delay).enqueue(), "completed")
    board.open("go on")
    assert reaches(job, "completed", attempts=1).result == 1000
    assert yields(job) == ["Other jobs were waiting for a slot."]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "other"),
    [(crawl, {"priority": -1}), (crawl, {"queue_name": "unserved"}), (crawl_alone, {}), (crawl_carefully, {})],
    ids=["lower priority", "other queue", "max_running", "on_crash"],
)
def test_it_keeps_its_slot_where_a_yield_would_not_help_or_could_do_harm(workers, task, other):
    job = task.enqueue()
    workers.start("--concurrency", 1, "--queues", "default")
    advances(job)
    waiting = echo.using(**other).enqueue()
    advances(job, by=25)  # five seconds
    assert (where(waiting), yields(job)) == ("ready", [])


@pytest.mark.slow
def test_many_short_steps_share_one_turn(workers):
    job = crawl_in_short_steps.enqueue()
    workers.start("--concurrency", 1)
    wait_until(lambda: job.steps.count() > 15)
    steps_before = job.steps.count()
    reaches(echo.enqueue(), "completed")
    assert job.steps.count() < steps_before + 15


def test_a_stopping_worker_does_not_wait_for_it(workers):
    job = crawl.enqueue()
    worker = workers.start(SHUTDOWN_GRACE=600)
    advances(job)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert (fresh(job).attempts, yields(job)) == (0, ["Its worker is shutting down."])


@pytest.mark.slow
@pytest.mark.parametrize(
    "what", [{"queue": "default"}, {"task": crawl}, {"tenant": "acme"}], ids=lambda what: min(what)
)
def test_a_pause_of_its_queue_task_or_tenant_stops_it_between_chunks(workers, board, what):
    job = crawl.using(tenant="acme").enqueue()
    workers.start()
    advances(job)
    queueops.pause(**what)
    wait_until(lambda: where(job) in ("ready", "blocked"))
    assert "is paused" in yields(job)[0]

    board.open("go on")
    queueops.resume(**what)
    assert reaches(job, "completed").result == 1000


@pytest.mark.slow
def test_each_chunk_has_the_whole_timeout_in_a_worker(workers):
    steady = tasks.take_longer_than_the_timeout.enqueue([0.5] * 8)
    hanging = tasks.take_longer_than_the_timeout.using(max_attempts=1).enqueue([0.1, 3600])
    workers.start()
    reaches(hanging, "dead", reason="timeout")
    reaches(steady, "completed")
    assert kinds(steady).count("claimed") == 1


@pytest.mark.slow
def test_other_writers_get_in_between_atomic_chunks_on_sqlite(workers):
    add_accounts(2000)
    jobs = [backfill.enqueue(chunk=1, pause=0.2) for _ in range(6)]
    workers.start()
    wait_until(lambda: all(done(job) > 1 for job in jobs))
    for _ in range(15):
        chunks = sum(map(done, jobs))
        wait_until(lambda: sum(map(done, jobs)) > chunks + 1)  # noqa: B023
        chunks = sum(map(done, jobs))
        Entry.objects.create(text="from a view")
        assert sum(map(done, jobs)) <= chunks + 10
