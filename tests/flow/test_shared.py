"""Tasks that share a limit or their lines, and workers that serve a glob."""

import pytest

import queueops
from queueops import registry
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job
from queueops.queries import queues
from queueops.queries.snapshot import Snapshot
from queueops.store import due
from queueops.store.flow import missing_keys
from queueops.testing import run_jobs
from tests.store.puppet import Puppet
from tests.support.jobs import where
from tests.support.shop.tasks import echo


def by_order(order, **_):
    return order


@queueops.task(max_running=2, limit_name="supplier")
def upload():
    pass


@queueops.task(max_running=2, limit_name="supplier", queue_name="other")
def download():
    pass


@queueops.task(max_running=2, limit_name="supplier", rate="1/h")
def seldom():
    pass


@queueops.task(ordered_by=by_order, line_name="orders", retry_on=())
def charge(order, password=None, fails=False):
    assert not fails


@queueops.task(ordered_by=by_order, line_name="orders", queue_name="t-ship")
def ship(order):
    pass


def all_claims(worker):
    claims = []
    for _ in range(4):
        claims += worker.cycle(10).claims
    return claims


def test_a_shared_limit_counts_the_jobs_of_all_its_tasks(database):
    for task in (upload, download) * 3:
        task.enqueue()
    worker = Puppet()

    first, _second = all_claims(worker)
    worker.settle(first)

    assert len(all_claims(worker)) == 1
    assert ShownJob(Job.objects.first()).flow_facts["Limit"] == "2 at once, on supplier"


def test_jobs_that_their_own_rate_holds_do_not_hold_up_a_shared_limit(database):
    for task in [upload, upload, *[seldom] * 30, upload]:
        last = task.enqueue()

    ran = run_jobs()

    assert [job.task for job in ran].count(seldom.name) == 1
    assert where(last) == "completed"


def test_a_shared_line_orders_the_jobs_of_all_its_tasks(database):
    failing = charge.enqueue(1, fails=True)
    held, charged, shipped = ship.enqueue(1), charge.enqueue(2), ship.enqueue(2)

    assert [job.id for job in run_jobs()] == [failing.id, charged.id, shipped.id]
    assert ShownJob(held).flow_facts["Line"] == "1, in orders"
    queueops.cancel(failing.id)
    assert run_jobs() == [held]


def test_the_held_page_names_what_is_shared(sqlite, admin_client):
    for request in [*[upload.prepare()] * 3, charge.prepare(7), ship.prepare(7)]:
        queueops.enqueue_many([request])

    page = admin_client.get("/queue/held/").content.decode()

    assert ("supplier" in page, "orders" in page) == (True, True)


def redeploy(monkeypatch, name, **options):
    task = queueops.Task(lambda order: None, {"name": name, **options})
    monkeypatch.setitem(registry._tasks, name, task)
    return task


@pytest.mark.parametrize(
    ("options", "shared"),
    [
        ({"ordered_by": by_order}, {"line_name": "both"}),
        ({"max_running": 1, "max_running_by": by_order}, {"limit_name": "both"}),
        ({"max_running": 1}, {"limit_name": "both"}),
    ],
)
def test_waiting_jobs_follow_a_deploy_that_shares_their_line_or_limit(database, monkeypatch, options, shared):
    first, _second = (redeploy(monkeypatch, name, **options).enqueue(1) for name in ("one", "two"))
    for name in ("one", "two"):
        redeploy(monkeypatch, name, **options, **shared)
    worker = Puppet()

    claims = all_claims(worker)
    list(missing_keys.work_out(registry.find))
    list(due.fire_timers(registry.find))
    claims += all_claims(worker)

    assert [claim.job_id for claim in claims] == [first.id]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit_name": "supplier"}, "limit_name means nothing without max_running"),
        ({"line_name": "orders"}, "line_name means nothing without ordered_by"),
        ({"line_name": "a:b", "ordered_by": by_order}, "can have no colon"),
        ({"limit_name": "supplier", "max_running": 3}, "has max_running=2 and .* has max_running=3"),
        ({"limit_name": "supplier", "max_running": 2, "max_running_by": by_order}, "must agree"),
    ],
)
def test_sharing_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(queueops.InvalidJob, match=message):
        queueops.task(**options)(by_order)


def test_on_sqlite_an_atomic_task_cannot_share_a_limit(sqlite, monkeypatch):
    task = redeploy(monkeypatch, "books", atomic=True, max_running=2, limit_name="supplier")

    with pytest.raises(queueops.InvalidJob, match="can have no limit_name"):
        task.enqueue(1)


def test_a_glob_serves_the_queues_that_it_matches(database):
    for queue in ("t-1", "t-2", "T-3", "mail", "odd[1]"):
        echo.using(queue_name=queue, run_after=60).enqueue()
    queueops.enqueue_many([queueops.Task(None, {"name": ship.name, "queue_name": "t-ship"}).prepare(1)])

    ran = run_jobs(queues=["t-*", "odd[1]"], scheduled=True)

    assert sorted(job.queue for job in ran) == ["odd[1]", "t-1", "t-2", "t-ship"]


@pytest.mark.slow
def test_a_worker_with_a_glob_serves_a_queue_that_comes_later_and_the_glob_is_no_queue(sqlite, workers):
    workers.start("--queues", "t-*").registration()

    echo.using(queue_name="t-new").enqueue().get_result(timeout=30)

    snapshot = Snapshot()
    assert (len(snapshot.serving("t-other")), snapshot.serving("mail")) == (1, [])
    assert "t-*" not in queues.known(snapshot, [])
