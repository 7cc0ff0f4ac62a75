import queueops
from queueops.models import Audit, Event, Job, Key, Log, Step
from queueops.store.records import Output
from queueops.store.upkeep import prune
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago, mark
from tests.support.shop.tasks import echo, fail


def test_only_old_completed_and_cancelled_jobs_are_pruned(database):
    worker = Puppet()
    for ending in ("returned", "error", "permanent"):
        fail.enqueue()
        worker.work(ending)
    queueops.cancel(echo.enqueue().id)
    echo.enqueue()
    Job.objects.update(changed_at=ago(1000))
    recent = queueops.cancel(echo.enqueue().id)
    assert (prune.count(500), sum(prune.prune(500))) == (2, 2)
    assert sorted(Job.objects.exclude(id=recent.id).values_list("state", flat=True)) == ["dead", "quarantined", "ready"]
    assert (Job.objects.count(), Audit.objects.count()) == (4, 2)


def test_a_pruned_job_takes_its_events_steps_and_log_with_it(database):
    job, worker = echo.using(key="once").enqueue(1), Puppet()
    claim = worker.claim_one()
    mark(claim, "start", "charge")
    mark(claim, "finish", "charge", "1")
    worker.cycle(outputs=[Output(claim, "hello", None)])
    worker.settle(claim)
    assert all(model.objects.exists() for model in (Event, Key, Log, Step))
    assert sum(prune.prune(0)) == 1
    assert not any(model.objects.exists() for model in (Job, Event, Log, Step))
    assert echo.enqueue(2).id > job.id


def test_pruning_goes_in_small_batches(database, monkeypatch):
    monkeypatch.setattr(prune, "AT_ONCE", 4)
    queueops.enqueue_many([echo.prepare()] * 9)
    Job.objects.update(state="completed")
    assert list(prune.prune(0)) == [4, 4, 1]


def test_a_later_round_does_not_read_again_the_members_that_must_be_kept(database):
    batch = queueops.batch(echo.prepare() for _ in range(2000))
    kept = list(batch.jobs.values_list("id", flat=True))[1:]
    Job.objects.filter(id__in=kept).update(state="completed", changed_at=ago(7200))
    bookmark = prune.Bookmark()
    first = work_done_by(lambda: list(prune.prune(3600, bookmark)))

    newer = echo.enqueue()
    Job.objects.filter(id=newer.id).update(state="completed", changed_at=ago(3601))
    assert work_done_by(lambda: list(prune.prune(3600, bookmark))) < first / 10
    assert (Job.objects.count(), Job.objects.filter(id=newer.id).exists()) == (2000, False)
