import os

import queueops
from queueops import health, identity
from queueops.health import Thresholds
from queueops.models import Job, Worker
from queueops.queries.figures import oldest_wait
from queueops.queries.snapshot import Snapshot
from queueops.store import workers
from queueops.testing import run_jobs
from tests.store.puppet import Puppet, ago
from tests.support.shop.tasks import echo, fail, refuse


def problems(**thresholds):
    return {check.name: check.message for check in health.check(Thresholds(**thresholds)) if not check.ok}


def test_only_a_live_worker_makes_the_queue_healthy(database):
    assert problems() == {"workers": "live workers: 0 (at least 1)"}
    Puppet()
    assert problems() == {}
    assert list(problems(min_workers=2)) == ["workers"]
    Worker.objects.update(stopping=True)
    assert list(problems()) == ["workers"]
    Worker.objects.update(stopping=False, expires_at=ago(1))
    assert list(problems()) == ["workers"]


def test_a_dead_worker_does_not_count_although_its_heartbeat_is_fresh(workers):
    ended = workers.python("-c", "")
    ended.wait()
    register(pid=ended.pid)
    assert [each.status for each in Snapshot().workers] == ["dead"]
    assert list(problems()) == ["workers"]


def register(**fields):
    worker = identity.registration()
    vars(worker).update(slots=1, **fields)
    workers.register(worker, 300)


def test_workers_can_be_asked_for_by_queue_and_by_host(sqlite):
    register(pid=os.getpid(), queues=["mail"])
    assert problems(queues=["mail"], host=identity.here().host) == {}
    assert problems(queues=["mail", "billing"]) == {"workers": "live workers that serve billing: 0 (at least 1)"}
    assert list(problems(host="another")) == ["workers"]


def test_a_long_wait_is_unhealthy_unless_its_queue_is_paused_or_not_asked_about(database):
    echo.using(queue_name="mail").enqueue()
    assert problems(min_workers=0) == {}
    Job.objects.update(changed_at=ago(400))
    assert "in mail (at most 300 s)" in problems(min_workers=0)["wait"]
    assert problems(min_workers=0, max_wait=None) == problems(min_workers=0, queues=["other"]) == {}
    queueops.pause("mail")
    assert problems(min_workers=0) == {}


def test_a_scheduled_job_that_nobody_has_picked_up_counts_as_waiting(database):
    echo.using(run_after=3600).enqueue()
    assert oldest_wait.by_queue(Snapshot().now) == {}
    Job.objects.update(run_after=ago(400))
    assert list(problems(min_workers=0)) == ["wait"]


def test_counts_are_compared_with_their_thresholds(sqlite):
    fail.enqueue(), fail.using(queue_name="mail").enqueue(), refuse.enqueue()
    run_jobs()
    echo.enqueue()
    assert problems(min_workers=0, max_ready=1, max_dead=2, max_quarantined=1) == {}
    assert problems(min_workers=0, max_ready=0, max_dead=1, max_quarantined=0) == {
        "ready": "ready jobs: 1 (at most 0)",
        "dead": "dead jobs: 2 (at most 1)",
        "quarantined": "quarantined jobs: 1 (at most 0)",
    }
    assert problems(min_workers=0, max_dead=1, queues=["mail"]) == {}


def test_an_expired_lease_is_unhealthy_once_recovery_has_had_its_chance(database):
    echo.enqueue()
    Puppet().claim_one()
    Job.objects.update(lease_expires_at=ago(1))
    assert problems() == {}
    Job.objects.update(lease_expires_at=ago(60))
    assert list(problems()) == ["leases"]
    assert health.check(Thresholds(queues=["default", "default"]))[-1].value == 1
