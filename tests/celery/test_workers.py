"""Celery tasks in real workers, which are killed."""

import pytest
from celery import chain, chord, exceptions

import queueops
from queueops.models import Job
from tests.celery import project
from tests.celery.project import add, dies_after_its_work, export, held, held_late, noted, on_error, tidy, where
from tests.support.waiting import DEADLINE, wait_until

pytestmark = pytest.mark.slow


def test_a_task_has_a_reused_process_and_its_main_thread_and_the_workers_signals_are_sent(app, workers, board):
    results = [where.delay() for _ in range(10)]
    worker = workers.start()

    places = [each.get(DEADLINE) for each in results]
    board.wait_for("signals", 5)
    assert worker.registration().slots == 2
    assert list(app.control.ping(timeout=0.1)[0].values()) == [{"ok": "pong"}]
    assert worker.stop() == 0

    assert len({pid for pid, _, _ in places}) <= 2
    assert all(is_main for _, is_main, _ in places)
    assert sorted(board.notes("signals")) == sorted(
        [*project.WORKER_SIGNALS, "worker_process_init", "worker_process_shutdown"]
    )


@pytest.mark.parametrize(
    ("settings", "flags", "processes", "is_main"),
    [
        ({"worker_pool": "threads"}, [], 1, False),
        ({"worker_max_tasks_per_child": 2, "worker_concurrency": 1}, [], 3, True),
        ({"worker_pool": "solo"}, ["--no-fork"], 1, True),
        ({}, ["--concurrency", 4], 6, True),
    ],
)
def test_the_settings_choose_the_pool(app, configure, workers, settings, flags, processes, is_main):
    configure(**settings)
    results = [where.delay() for _ in range(6)]
    workers.start(*flags)

    places = [each.get(DEADLINE) for each in results]

    assert len({pid for pid, _, _ in places}) == processes
    assert {on_main for _, on_main, _ in places} == {is_main}


def test_a_task_can_catch_its_soft_limit_and_its_hard_limit_is_a_failure(app, workers, board):
    soft = tidy.delay()
    hard = held.apply_async([1], time_limit=0.3, link_error=on_error.s())
    workers.start()

    assert soft.get(DEADLINE) == "saved what it had"
    with pytest.raises(exceptions.TimeLimitExceeded):
        hard.get(DEADLINE)

    assert board.wait_for("errors") == ["TimeLimitExceeded"]
    assert board.wait_for("hooks") == [["failure", "TimeLimitExceeded"]]
    job = Job.objects.get(task="store.held")
    assert (job.state, job.reason) == ("dead", "timeout")
    assert "wait_at" in job.error


@pytest.mark.databases("postgresql", "mariadb")
def test_a_state_can_be_read_while_its_task_is_in_a_transaction(database, app, workers, board):
    result = export.delay()
    workers.start()

    wait_until(lambda: result.state == "PROGRESS")

    assert result.info == {"current": 3, "total": 4}
    assert [Job.objects.get().progress[name] for name in ("done", "total")] == [3, 4]
    board.open("export")
    assert result.get(DEADLINE) == "done"


def test_inspect_lists_each_task_once(app, workers, board):
    running, later, due = held.delay(1), add.apply_async((1, 1), countdown=600), add.apply_async((1, 1), queue="other")
    inspect = app.control.inspect(timeout=0.1)
    assert inspect.active() is None
    workers.start("--queues", "celery")
    board.wait_for("started")

    [[active]], [[scheduled]], [[reserved]] = (
        ask().values() for ask in (inspect.active, inspect.scheduled, inspect.reserved)
    )

    assert (active["id"], active["name"], active["args"]) == (running.id, held.name, [1])
    assert (scheduled["request"]["id"], reserved["id"]) == (later.id, due.id)
    assert list(inspect.query_task(running.id).values()) == [{running.id: ["active", active]}]
    assert [each["pool"]["max-concurrency"] for each in inspect.stats().values()] == [2]
    assert [queue["name"] for each in inspect.active_queues().values() for queue in each] == ["celery"]
    assert held.name in next(iter(inspect.registered().values()))


def test_revoke_stops_a_running_task_only_with_terminate(app, workers, board):
    spared, stopped = held.delay(1), held.delay(2)
    workers.start(HEARTBEAT=0.2)
    board.wait_for("started", 2)

    spared.revoke()
    stopped.revoke(terminate=True)

    wait_until(lambda: stopped.state == "REVOKED")
    board.open("go")
    assert spared.get(DEADLINE) == 1


def test_after_a_kill_only_a_task_with_acks_late_starts_again(database, app, workers, board):
    careful, repeatable = held.delay("careful"), held_late.delay("repeatable")
    first = workers.start()
    board.wait_for("started", 2)

    first.kill()
    board.open("go")
    workers.start()

    assert repeatable.get(DEADLINE) == "repeatable"
    assert Job.objects.get(task="store.held").state == "quarantined"
    assert isinstance(careful.result, exceptions.WorkerLostError)
    assert sorted(board.notes("started")) == ["careful", "repeatable", "repeatable"]


def test_a_chain_and_a_chord_go_on_from_a_persons_answer_after_a_kill(database, app, workers, board):
    last = chain(held.s(1), add.s(1), noted.s()).delay()
    body = chord([held.s(10), add.s(1, 1)], noted.s()).delay()
    first = workers.start()
    board.wait_for("started", 2)
    first.kill()
    workers.start()
    wait_until(lambda: Job.objects.filter(state="quarantined").count() == 2)

    board.open("go")
    in_chain, in_chord = Job.objects.filter(state="quarantined").order_by("id")
    queueops.complete(in_chain.id, result=100)
    queueops.requeue(in_chord.id)

    assert [app.AsyncResult(each.id).get(DEADLINE) for each in (last, body)] == [101, [10, 2]]
    assert sorted(board.notes("noted"), key=str) == [101, [10, 2]]


@pytest.mark.parametrize("shape", ["chain", "chord"])
def test_what_follows_is_sent_once_although_the_task_dies_after_celery_has_sent_it(
    database, app, workers, board, shape
):
    first = dies_after_its_work.s(1)
    canvas = first | noted.s() if shape == "chain" else chord([first], noted.s())
    result = canvas.delay()
    workers.start()

    result.get(DEADLINE)

    assert Job.objects.get(task="store.dies_after_its_work").attempts == 2
    assert Job.objects.filter(task="store.noted").count() == 1


def test_each_chords_body_runs_once_while_workers_are_killed(database, app, workers, board):
    board.open("go")
    bodies = [chord([held_late.s(n) | held_late.s() for n in range(8)], held_late.s()).delay() for _ in range(15)]
    workers.start()
    for _ in range(3):
        victim = workers.start()
        victim.registration()
        wait_until(lambda: Job.objects.filter(worker=victim.registration().id).count() > 2 or bodies[-1].ready())  # noqa: B023
        victim.kill()

    assert [each.get(2 * DEADLINE) for each in bodies] == [list(range(8))] * 15
    assert Job.objects.filter(task="store.held_late").count() == 15 * 17


@pytest.mark.parametrize(("command", "advice"), [("worker", "manage.py runworker"), ("beat", "Leave it out")])
def test_celerys_own_processes_say_what_to_run_and_take_no_job(app, workers, tmp_path, command, advice):
    add.delay(1, 1)
    flags = ["--schedule", tmp_path / "beat"] if command == "beat" else []

    process = workers.python("-m", "celery", "-A", "tests.celery.project", command, *flags)

    assert process.wait() != 0
    assert advice in process.output
    assert Job.objects.get().state == "ready"


def test_two_workers_fire_an_entry_of_beat_schedule(app, configure, workers, board):
    configure(beat_schedule={"tick": {"task": "store.noted", "schedule": 1, "args": ["tick"]}})
    workers.start()
    workers.start("--queues", "celery")

    board.wait_for("noted", 3)

    times = [job.enqueued_at.timestamp() for job in Job.objects.order_by("id")]
    assert len(times) <= times[-1] - times[0] + 2


def test_another_result_backend_works_and_hears_of_a_cancel(app, configure, workers, tmp_path):
    configure(result_backend=f"file://{tmp_path}")
    cancelled = add.delay(1, 1)
    queueops.cancel(Job.objects.get().id)
    result = chain(add.s(1, 1), add.s(1)).delay()

    workers.burst()

    assert (result.get(DEADLINE), cancelled.state) == (3, "REVOKED")


def test_another_result_backend_hears_of_a_quarantine_and_of_what_comes_of_it(app, configure, workers, board, tmp_path):
    configure(result_backend=f"file://{tmp_path}")
    task_id = held.apply_async([1], link_error=on_error.s()).id
    first = workers.start()
    board.wait_for("started")
    first.kill()
    workers.start()

    with pytest.raises(exceptions.WorkerLostError):
        app.AsyncResult(task_id).get(DEADLINE)
    queueops.complete(Job.objects.get(state="quarantined").id, result=5)

    wait_until(lambda: app.AsyncResult(task_id).result == 5)
    assert board.notes("errors") == []


def test_remote_control_speaks_the_projects_serializer(app, configure, workers):
    configure(task_serializer="pickle", accept_content=["pickle"])
    add.apply_async((1, 1), countdown=3600, serializer="pickle").revoke()
    workers.start().registration()

    assert list(app.control.ping(timeout=0.1)[0].values()) == [{"ok": "pong"}]
    assert Job.objects.get().state == "cancelled"


def test_an_error_that_only_celery_logs_is_printed(app, workers):
    worker = workers.start("--burst", tasks=["tests.celery.failing_receiver"])

    assert worker.wait() == 0
    assert "The receiver has failed." in worker.output
