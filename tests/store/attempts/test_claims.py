from collections import Counter
from datetime import timedelta

import pytest

import queueops
from queueops.models import Job, Pause
from queueops.store import db, workers
from queueops.store.attempts import claims
from queueops.store.attempts.cycle import cycle
from queueops.store.jobs import promotion
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago, at_once, make_due
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo


def test_no_job_is_claimed_before_it_is_due(database):
    job, worker = echo.using(run_after=600).enqueue(), Puppet()
    found = worker.cycle(1)
    assert (found.claims, where(job)) == ([], "scheduled")
    assert 500 < found.due_in <= 600
    make_due(job)
    assert worker.claim_ids() == [job.id]


def test_due_jobs_go_by_priority_then_due_time_then_id(database):
    early, late = db.now() - timedelta(hours=2), db.now() - timedelta(hours=1)
    terms = [(-1, early), (0, late), (0, late), (0, early), (5, late)]
    a, b, c, d, e = (echo.using(priority=priority, run_after=due).enqueue().id for priority, due in terms)
    worker = Puppet()
    assert worker.claim_ids(2) + worker.claim_ids(1) + worker.claim_ids() == [e, d, b, c, a]


def test_a_busy_queue_does_not_starve_another(database):
    queueops.enqueue_many(echo.using(queue_name=name, priority=ord(name) - 90).prepare() for name in "abc" * 9)
    worker, turns = Puppet(), [""]
    assert Counter(claim.queue for claim in worker.claim(6)) == {"a": 2, "b": 2, "c": 2}
    for _ in range(4):
        turns.append(worker.cycle(1, last_queue=turns[-1]).claims[0].queue)
    assert "".join(turns) == "abca"


def test_workers_claiming_at_once_share_the_jobs_without_overlap(database):
    ids = queueops.enqueue_many([echo.prepare()] * 30)
    claimed = at_once(*(Puppet(name).claim_ids for name in "abcd"))
    assert sorted([job_id for some in claimed for job_id in some] + Puppet().claim_ids(30)) == ids


def test_a_worker_without_a_registration_claims_nothing(database):
    echo.enqueue()
    worker = Puppet()
    for _ in range(2):  # Cleaning up twice is harmless.
        workers.deregister(worker.id)
    assert worker.claim() == []


def test_a_claim_whose_answer_was_lost_is_found_by_its_token(database):
    echo.enqueue()
    (claim,) = cycle(Puppet().claimant, 77, 1).claims
    assert [found._replace(waited=0) for found in claims.claimed_with("ann", 77)] == [claim._replace(waited=0)]
    assert claims.claimed_with("ann", 78) == []


@queueops.task(max_attempts=3, on_crash="quarantine", timeout=7)
def deployed_later():
    pass


def test_the_tasks_own_policy_is_on_the_row_before_its_handler_starts(database):
    job = queueops.enqueue("not.deployed.yet")
    Job.objects.update(task=deployed_later.name)
    Puppet().claim_one()
    assert (fresh(job).max_attempts, fresh(job).on_crash, fresh(job).timeout) == (3, "quarantine", 7)


def test_a_paused_queue_gives_no_job_until_it_is_resumed_or_its_pause_ends(database):
    first, second, other = echo.enqueue(), echo.enqueue(), echo.using(queue_name="Default").enqueue()
    worker = Puppet()
    assert queueops.pause("default", actor="ops", reason="migrating").reason == "migrating"
    assert worker.claim_ids() == [other.id]
    assert [queueops.resume("default"), queueops.resume("default")] == [True, False]
    assert worker.claim_ids(1) == [first.id]
    queueops.pause("default", until=600)
    assert worker.claim_ids() == []
    Pause.objects.update(until=ago(1))
    assert worker.claim_ids() == [second.id]
    assert kinds(second) == ["enqueued", "claimed"]


@queueops.task(max_running=1)
def single_file():
    pass


@pytest.mark.parametrize("ballast", ["completed", "scheduled", "blocked"])
def test_finished_future_and_blocked_jobs_add_nothing_to_the_work_of_a_claim(database, ballast):
    worker = Puppet()
    single_file.enqueue()
    worker.claim_one()

    def cost():
        worker.claim()  # The first to pass clears away what earlier tests left in the indexes.
        job = echo.enqueue()
        work = work_done_by(worker.work)
        assert where(job) == "completed"
        return work

    alone = cost()
    if ballast == "completed":  # Inserted as they are: updates would leave dead index entries for a claim to clear.
        row = Job.objects.filter(state="completed").values().get() | {"id": None, "priority": 100}
        Job.objects.bulk_create(Job(**row) for _ in range(1000))
    else:
        task = single_file if ballast == "blocked" else echo.using(run_after=3600)
        queueops.enqueue_many([task.using(priority=100).prepare()] * 1000)
    assert Job.objects.filter(state=ballast).count() >= 1000
    assert cost() < alone + 100


def test_in_a_flood_of_due_jobs_an_urgent_one_and_another_queues_need_not_wait_their_turn(database, monkeypatch):
    monkeypatch.setattr(promotion, "AT_ONCE", 10)
    monkeypatch.setattr(promotion, "_LANES_AT_ONCE", 1)
    queueops.enqueue_many([echo.using(run_after=600, priority=-5).prepare()] * 100)
    Job.objects.update(run_after=ago(60))
    urgent, elsewhere, later = (
        echo.using(run_after=600, priority=priority, queue_name=queue).enqueue()
        for priority, queue in [(100, "default"), (-5, "mail"), (100, "default")]
    )
    for job in (urgent, elsewhere):
        make_due(job)
    assert any(list(promotion.promote_urgent()))
    assert (Puppet().claim_ids(2), where(later)) == ([urgent.id, elsewhere.id], "scheduled")
