"""A breaker holds a task's jobs back while they keep failing."""

import pytest

import queueops
from queueops import problems, registry
from queueops.fields import to_micros
from queueops.models import Audit, Breaker, Job, Timer
from queueops.queries.snapshot import Snapshot
from queueops.store import db as store
from queueops.store.flow import pauses
from queueops.store.upkeep import rollups
from queueops.testing import run_jobs
from tests.dashboard.situations import client_with, text
from tests.flow.tasks import claim_all, ids_of, pass_time
from tests.store.puppet import Puppet, ago, expire, recover
from tests.support.shop.tasks import echo

calls = []


@queueops.task(breaker=True, backoff_base=0, max_attempts=20)
def call(number=0):
    calls.append(number)
    if len(calls) <= 7:
        raise ConnectionError


@queueops.task(breaker="provider", backoff_base=0)
def charge():
    pass


@queueops.task(breaker="provider", backoff_base=0, queue_name="refunds")
def refund():
    pass


def enqueue(count, task=call):
    return queueops.enqueue_many(task.prepare() for _ in range(count))


def fail(worker, count):
    for claim in worker.claim(count):
        worker.settle(claim, "error")


def opened(count=10, task=call):
    ids = enqueue(count, task)
    worker = Puppet()
    fail(worker, 5)
    assert worker.claim() == []
    return worker, ids


def is_open():
    return Breaker.objects.filter(opened_at__isnull=False).exists()


def wait_for_the_probe():
    """Returns how many seconds that would have taken."""
    seconds = (to_micros(Breaker.objects.get().probe_at) - store.vendor().now) / 1e6
    Breaker.objects.update(probe_at=ago(1))
    Timer.objects.update(at=ago(1))
    return seconds


def test_five_different_jobs_open_it_and_waiting_uses_no_attempt(database):
    worker, ids = opened()
    other = echo.enqueue()

    assert worker.claim_ids() == [other.id]
    waiting = Job.objects.filter(id__in=ids).order_by("id").values_list("state", "attempts")
    assert list(waiting) == [("blocked", 1)] * 5 + [("blocked", 0)] * 5


def test_one_job_that_fails_again_and_again_does_not_open_it(db):
    enqueue(1)
    worker = Puppet()
    for _ in range(6):
        worker.work("error")

    assert not is_open()


def test_a_success_starts_the_count_afresh(database):
    enqueue(10)
    worker = Puppet()
    claims = worker.claim()
    for claim, ending in zip(claims, ["error"] * 4 + ["returned"] + ["error"] * 4, strict=False):
        worker.settle(claim, ending)
    assert not is_open()

    worker.settle(claims[-1], "timeout")
    assert is_open()


@pytest.mark.parametrize("ending", ["hopeless", "discarded", "permanent", "crashed", "snoozed", "shutdown"])
def test_an_ending_that_says_nothing_of_the_service_does_not_count(db, ending):
    enqueue(6)
    worker = Puppet()
    for claim in worker.claim():
        worker.settle(claim, ending)

    assert not Breaker.objects.exists()


def test_one_job_at_a_time_probes_and_a_different_one_each_time_ever_more_seldom(database):
    worker, ids = opened(15)
    other_worker = Puppet("bob")
    waits, probes = [], []
    for _ in range(8):
        waits.append(wait_for_the_probe())
        (probe,) = worker.claim()
        call.enqueue()
        assert other_worker.claim() == []
        probes.append(probe.job_id)
        worker.settle(probe, "error")
        assert worker.claim() == []

    assert probes == ids[5:13]
    assert all(most - 4 < wait <= most for wait, most in zip(waits, [5, 10, 20, 40, 80, 160, 300, 300], strict=True))


def test_a_probes_success_closes_it(database):
    worker, ids = opened()
    wait_for_the_probe()
    (probe,) = worker.claim()
    worker.settle(probe)

    assert sorted([probe.job_id, *worker.claim_ids()]) == ids
    assert "It probes whether" in Job.objects.get(id=probe.job_id).events.get(kind="claimed").note
    assert list(Audit.objects.order_by("id").values_list("actor", "action")) == [
        ("breaker", "pause"),
        ("breaker", "resume"),
    ]


def test_jobs_that_have_all_failed_take_turns_at_probing(database):
    worker, _ = opened(5)
    probes = []
    for _ in range(4):
        wait_for_the_probe()
        probes.append(worker.claim_one())
        worker.settle(probes[-1], "error")
        worker.claim()

    assert len({probe.job_id for probe in probes}) == 4


def test_after_a_probe_is_lost_another_job_probes(database):
    worker, _ = opened()
    wait_for_the_probe()
    (lost,) = worker.claim()
    expire(lost)
    recover("dead")
    assert Puppet("bob").claim() == []

    wait_for_the_probe()
    (probe,) = Puppet("cy").claim()
    assert probe.job_id != lost.job_id


def test_a_result_from_before_it_opened_or_closed_counts_for_nothing(database):
    enqueue(11)
    worker = Puppet()
    claims = worker.claim(11)
    for claim in claims[:5]:
        worker.settle(claim, "error")
    worker.settle(claims[5])
    assert is_open()

    assert queueops.resume(task=call)
    Job.objects.filter(state="running").update(changed_at=ago(1))  # The clock may not have moved on.
    for claim in claims[6:]:
        worker.settle(claim, "error")
    assert not is_open()


def test_tasks_share_a_breaker_and_a_paused_queue_does_not_keep_it_open(database):
    worker, _ = opened(6, charge)
    wanted = refund.enqueue()
    assert worker.claim() == []
    queueops.pause("default")

    wait_for_the_probe()
    assert worker.claim_ids() == [wanted.id]


@pytest.mark.parametrize("name", ["provider", charge.name, refund.name])
def test_resume_closes_it(db, name):
    worker, ids = opened(6, charge)

    assert queueops.resume(task=name)

    assert sorted(worker.claim_ids()) == ids


def test_a_paused_task_does_not_probe(db):
    worker, _ = opened()
    queueops.pause(task=call)
    wait_for_the_probe()

    assert worker.claim() == worker.claim() == []


def test_a_deploy_that_takes_the_breaker_away_frees_the_jobs(database, monkeypatch):
    worker, ids = opened()
    monkeypatch.setattr(registry.find(call.name).flow_keys, "breaker", None)
    wait_for_the_probe()

    assert sorted(worker.claim_ids() + worker.claim_ids()) == ids


def test_a_job_that_was_enqueued_without_the_code_is_held_too(database):
    worker, _ = opened()
    job = call.enqueue()
    Job.objects.filter(id=job.id).update(flow_json=None)

    assert worker.claim() == []


def test_in_a_test_the_waits_can_be_skipped(db):
    calls.clear()
    enqueue(10)

    run_jobs()
    assert (len(calls), is_open()) == (5, True)
    run_jobs(scheduled=True)
    assert set(Job.objects.values_list("state", flat=True)) == {"completed"}


def test_it_is_one_problem_and_the_pages_say_why(db):
    enqueue(30)
    worker = Puppet()
    fail(worker, 25)
    worker.claim(30)
    list(rollups.add_tallies())
    operator = client_with("operate_job")

    assert [problem.kind for problem in problems.urgent(Snapshot())] == ["open_breaker"]
    for page in ("", "queues/", "held/", f"task/?name={call.name}", f"jobs/{Job.objects.last().id}/"):
        assert "one job probes it" in text(operator.get(f"/queue/{page}")), page

    operator.post("/queue/pauses/end/", {"scope": "breaker", "name": call.name})
    assert not is_open()


@pytest.mark.parametrize("given", [5, "", ["a"]])
def test_a_breaker_is_true_or_a_name(given):
    with pytest.raises(queueops.InvalidJob, match="breaker"):
        queueops.task(breaker=given, name="odd")(lambda: None)


def test_a_job_that_has_failed_does_not_probe_although_it_is_first(db):
    enqueue(5, call.using(priority=10))
    untried = enqueue(1)
    worker = Puppet()
    fail(worker, 5)
    wait_for_the_probe()

    assert worker.claim_ids() == untried


def test_a_new_job_probes_before_those_that_keep_failing(db):
    worker, _ = opened(5)
    wait_for_the_probe()
    worker.work("error")
    fresh = enqueue(1)
    worker.claim()

    wait_for_the_probe()
    assert worker.claim_ids() == fresh


def behind_a_failing_tenant():
    enqueue(1200, call.using(tenant="bad"))
    worker = Puppet()
    fail(worker, 5)
    [healthy] = enqueue(1, call.using(tenant="good"))
    assert claim_all(worker) == []
    return worker, healthy


def test_tenants_take_turns_at_probing(database):
    worker, healthy = behind_a_failing_tenant()
    pass_time(5)
    assert ids_of(claim_all(worker)) == [healthy]


def test_the_jobs_of_a_paused_tenant_keep_no_other_from_probing(database, monkeypatch):
    monkeypatch.setattr(pauses, "_PROBES_FROM_FIRST", 600)
    worker, healthy = behind_a_failing_tenant()
    queueops.pause(tenant="bad")
    pass_time(5)
    started = []
    for _ in range(3):
        started += claim_all(worker)
        pass_time(0)
    assert ids_of(started) == [healthy]
