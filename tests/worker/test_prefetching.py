"""Real workers that prefetch."""

import signal
from collections import Counter

import pytest

import queueops
from queueops.models import Event, Job
from tests.crash.history import check_every_history
from tests.support.jobs import fresh, reaches, where
from tests.support.waiting import wait_until
from tests.worker.quick import work

TASKS = ["tests.worker.quick"]
EAGER = {"tasks": ["tests.worker.eager"]}
PATIENT = {**EAGER, "env": {"START_WITHIN": "600"}}  # However busy the machine is, no job goes back.


def backlog(*hows, task=work):
    """The ids of these jobs, which follow enough quick ones for a worker to learn that their task is quick."""
    return queueops.enqueue_many([*[work.prepare()] * 600, *map(task.prepare, hows)])[600:]


def amid_quick_ones(how, max_attempts):
    hows = [*["quick"] * 20, how, *["quick"] * 80]
    return queueops.enqueue_many(map(work.using(max_attempts=max_attempts).prepare, hows))[20]


def prefetched():
    return Event.objects.filter(kind="claimed", reason="prefetched")


def with_a_job_given_back(workers, *hows):
    """Start a worker with two slots, and return the ids of the jobs that were prefetched behind these."""
    ids = queueops.enqueue_many(map(work.prepare, [*hows, *["behind"] * 50]))[len(hows) :]
    worker = workers.start("--concurrency", 2, **EAGER)
    wait_until(Event.objects.filter(job__in=ids, kind="given_back").exists)
    wait_until(lambda: not Job.objects.filter(id__in=ids, state="running").exists())
    return worker, ids


@pytest.mark.slow_on_servers
def test_quick_jobs_are_prefetched_and_each_runs_once_with_all_its_events(database, workers, board):
    ids = backlog(*["noted"] * 600)
    workers.burst("--processes", 2, tasks=TASKS)
    assert sorted(board.notes("noted")) == ids
    assert prefetched().exists()
    assert set(Job.objects.values_list("state", "reason", "attempts")) == {("completed", "", 1)}
    check_every_history()


@pytest.mark.slow_on_servers
@pytest.mark.parametrize("culprit", ["slow", "hold the GIL"])
def test_jobs_behind_a_task_that_turns_slow_go_back_untouched_and_another_worker_starts_them(
    database, workers, board, culprit
):
    first, ids = with_a_job_given_back(workers, "slow", culprit)
    untouched = {"state": "ready", "reason": "", "attempts": 0, "worker": "", "started_at": None, "error": ""}
    assert Job.objects.filter(id__in=ids, **untouched).count() == len(ids)
    assert board.notes("behind") == []
    workers.start(tasks=TASKS)
    assert sorted(board.wait_for("behind", len(ids))) == ids
    for job_id in ids:
        reaches(Job(id=job_id), "completed", attempts=1)
    assert first.running
    check_every_history()


def test_a_prefetched_job_that_runs_for_long_counts_as_any_other_when_its_worker_dies(sqlite, workers, board):
    queueops.enqueue_many(map(work.prepare, ["quick", "quick", "slow", "slow"]))
    worker = workers.start("--concurrency", 2, **PATIENT)
    slow = [reaches(Job(id=job_id), "running", reason="") for job_id in board.wait_for("slow", 2)]
    assert prefetched().filter(job__in=slow).count() == 2
    worker.kill()
    board.open("go")
    workers.burst(tasks=TASKS)
    assert [fresh(job).attempts for job in slow] == [2, 2]


def test_a_prefetched_jobs_page_says_why_it_went_back(sqlite, workers, admin_client):
    with_a_job_given_back(workers, "slow", "slow")
    page = admin_client.get(f"/queue/jobs/{Event.objects.filter(kind='given_back').last().job_id}/").text
    assert "Given back without starting" in page and "never started. No slot came free" in page
    assert "Attempt 1" not in page


def test_a_worker_with_one_slot_prefetches_nothing(sqlite, workers):
    backlog()
    workers.burst("--concurrency", 1, tasks=TASKS)
    assert not prefetched().exists()


@pytest.mark.slow_on_servers
def test_a_job_with_one_attempt_is_never_prefetched_and_never_passed(database, workers, board):
    for _ in range(3):
        backlog(*["once"] * 5, task=work.using(max_attempts=1))
    workers.burst("--concurrency", 4, **PATIENT)
    assert prefetched().exists() and not prefetched().filter(job__max_attempts=1).exists()
    claims = list(Event.objects.filter(kind="claimed").values_list("job", flat=True))
    for job_id in board.notes("once"):
        assert max(claims[: claims.index(job_id)]) < job_id


@pytest.mark.slow_on_servers
def test_a_crash_costs_an_attempt_only_to_the_jobs_that_had_slots(database, workers):
    culprit = amid_quick_ones("crash", max_attempts=3)
    workers.start("--concurrency", 4, **PATIENT)
    assert reaches(Job(id=culprit), "dead", reason="crashed").attempts == 3
    wait_until(lambda: Job.objects.filter(state="completed").count() == 100)
    assert prefetched().filter(job=culprit).exists()
    assert max(Counter(Event.objects.filter(kind="recovered").values_list("at", flat=True)).values()) <= 4
    check_every_history()


@pytest.mark.slow
def test_a_prefetched_job_that_kills_its_worker_ends_dead_and_the_others_complete(database, workers):
    culprit = amid_quick_ones("kill the worker", max_attempts=2)
    while Job.objects.exclude(state__in=["dead", "completed"]).exists():
        workers.start("--burst", BACKOFF_BASE=0, **PATIENT).wait()
    assert list(Job.objects.filter(state="dead").values_list("id", flat=True)) == [culprit]
    assert "may not have started" in Event.objects.filter(job=culprit, kind="given_back").last().note
    check_every_history()


def test_a_stop_leaves_no_prefetched_job_behind(sqlite, workers, board):
    ids = backlog(*["noted"] * 20_000)
    worker = workers.start(tasks=TASKS)
    board.wait_for("noted", 500)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    jobs = Job.objects.filter(id__gte=ids[0])
    assert set(jobs.values_list("state", "attempts")) <= {("completed", 1), ("ready", 0)}
    assert sorted(board.notes("noted")) == list(
        jobs.filter(state="completed").order_by("id").values_list("id", flat=True)
    )
    assert where(Job(id=ids[0])) == "completed"


def test_a_pause_of_their_task_sends_prefetched_jobs_back(sqlite, workers, board):
    ids = queueops.enqueue_many(map(work.prepare, ["slow", "slow", *["behind"] * 20]))[2:]
    workers.start("--concurrency", 2, **EAGER, env=PATIENT["env"] | {"KEEP_CLAIMING": "1"})
    board.wait_for("slow", 2)
    assert Job.objects.filter(id__in=ids, reason="prefetched").exists()

    queueops.pause(task=work)
    wait_until(lambda: not Job.objects.filter(id__in=ids, state="running").exists())
    board.open("go")

    wait_until(lambda: Job.objects.filter(id__in=ids, state="blocked").count() == len(ids))
    assert board.notes("behind") == []
