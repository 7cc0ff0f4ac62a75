"""A claim steps over the jobs for which its worker has no capacity, and leaves them for others."""

from queueops.models import Job
from queueops.rules.failures.isolation import ISOLATED, Capacity
from tests.store.puppet import Puppet
from tests.support.shop.tasks import echo


def test_jobs_that_need_an_executor_do_not_keep_a_full_worker_from_those_behind_them(database):
    needs = [
        {"precaution": "hung"},
        {"crashes": 2, "precaution": "crash_suspect"},
        {"task": "isolated"},
        {"backend": "isolating"},
    ]
    for values in needs:
        Job.objects.filter(id=echo.enqueue().id).update(**values)
    ordinary = echo.enqueue()
    capacity = Capacity(0, frozenset(), {"isolated": ISOLATED}, frozenset(["isolating"]))
    full = Puppet("full", capacity=capacity)
    assert full.claim_ids(1) == [ordinary.id]
    assert not full.cycle(1).more

    assert [claim.alone for claim in Puppet("roomy", capacity=capacity._replace(executors=3)).claim()] == [True] * 3
    assert Job.objects.filter(state="ready").get().backend == "isolating"


def test_a_job_that_was_killed_for_anothers_sake_is_not_killed_so_again(database):
    echo.enqueue()
    worker = Puppet()
    first = worker.claim_one()
    worker.settle(first, "bystander")
    second = worker.claim_one()
    assert [(claim.attempt, claim.repeatable) for claim in (first, second)] == [(1, True), (1, False)]
