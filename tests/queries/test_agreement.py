"""Every interface gives the same answer, because each fact is defined once."""

import re
import subprocess
import sys

import pytest

import queueops
from queueops import health, identity
from queueops.display import words
from queueops.models import Job, Worker
from queueops.queries.workers import Status
from queueops.store import workers
from tests.cli.command import cli
from tests.dashboard.situations import claimed, ended, enqueue_many, failed, text
from tests.store.puppet import Puppet, ago, expire
from tests.support.scraping import scrape

pytestmark = pytest.mark.slow_on_servers

DASH = "\N{EN DASH}"


@queueops.task(name="one_at_a_time", max_running=1)
def one_at_a_time():
    pass


@pytest.fixture(autouse=True)
def metrics_token(settings):
    settings.QUEUEOPS = {"METRICS_TOKEN": "s3cret"}


def checked(name, **thresholds):
    (found,) = (check for check in health.check(health.Thresholds(**thresholds)) if check.name == name)
    return found


def register(status):
    """One worker, which serves every queue."""
    if status in (Status.DEAD, Status.UNVERIFIED):
        with subprocess.Popen([sys.executable, "-S", "-c", ""]) as gone:
            gone.wait()
        worker = identity.registration()
        survivors = [[worker.pid, worker.pid_started]] if status is Status.UNVERIFIED else []
        vars(worker).update(slots=8, pid=gone.pid, executors=survivors)
        workers.register(worker, 300)
        return
    Puppet()
    changes = {
        Status.STANDBY: {"wants_exclusive": "ledger"},
        Status.STOPPING: {"stopping": True},
        Status.LATE: {"heartbeat_every": 5, "heartbeat_at": ago(20)},
        Status.SILENT: {"expires_at": ago(1)},
        Status.BROKEN: {"broken": True, "start_error": "it exited with code 1"},
    }
    Worker.objects.update(slots=8, **changes.get(status, {}))


@pytest.mark.parametrize("status", Status)
def test_a_worker_has_one_status_everywhere_and_only_a_live_one_serves_a_queue(database, admin_client, status):
    register(status)
    job, live = queueops.enqueue("echo", queue_name="mail"), int(status is Status.LIVE)

    assert f" {status} all queues" in text(admin_client.get("/queue/workers/"))
    assert ("No live worker serves mail" in text(admin_client.get("/queue/"))) == (not live)
    assert ("1 live worker" if live else "no live worker") in text(admin_client.get("/queue/queues/"))
    assert ("no live worker serves mail" in cli("show", job.id).out) == (not live)
    assert [worker["presence"] for worker in cli("status", "--json").json["workers"]] == [status]
    assert checked("workers").value == checked("workers", queues=["mail"]).value == live

    found = scrape(admin_client)
    assert {each: found["workers", each] for each in Status} == dict.fromkeys(Status, 0) | {status: 1}
    assert (found["queue_workers", "mail"], found["worker_slots",]) == (live, 8 * live)

    listed = admin_client.get("/admin/queueops/worker/", {"status": status})
    assert re.findall(r'class="field-status">(\w+)<', listed.text) == [status]
    assert len(admin_client.get("/admin/queueops/worker/", {"status": "live"}).context["cl"].result_list) == live


def test_a_standby_passes_the_probe_of_its_own_host_only(database):
    register(Status.STANDBY)
    assert not checked("workers").ok
    own = checked("workers", host="elsewhere")
    assert (own.ok, own.message) == (True, "live workers on elsewhere: 0, and 1 on standby (at least 1)")
    Worker.objects.update(wants_exclusive="ledger", exclusive="ledger")
    assert checked("workers").ok


@pytest.mark.parametrize(
    ("ready", "overdue", "blocked", "hours"),
    [(2, None, None, 2), (None, 3, None, 3), (2, 3, 9, 3), (4, 3, 9, 4), (None, None, 9, None)],
)
def test_the_oldest_wait_is_the_same_everywhere(database, admin_client, ready, overdue, blocked, hours):
    """Each number is for how many hours such a job has waited. The blocked one waits for no worker."""
    if blocked:
        one_at_a_time.using(queue_name="mail").enqueue(), one_at_a_time.using(queue_name="mail").enqueue()
        Puppet().claim()
        assert Job.objects.filter(state="blocked").update(changed_at=ago(blocked * 3600))
    if ready:
        Job.objects.filter(id=queueops.enqueue("echo", queue_name="mail").id).update(changed_at=ago(ready * 3600))
    if overdue:
        later = queueops.enqueue("echo", queue_name="mail", run_after=3600)
        Job.objects.filter(id=later.id).update(changed_at=ago(86400), run_after=ago(overdue * 3600))

    seconds = pytest.approx((hours or 0) * 3600, abs=120)
    assert checked("wait").value == seconds
    assert scrape(admin_client)["oldest_ready_age_seconds", "mail"] == seconds
    assert cli("status", "--json").json["queues"]["mail"]["oldest_ready_seconds"] == (seconds if hours else None)
    said = words.span(hours * 3600) if hours else ""
    assert f"Oldest wait {said or DASH} Time to drain" in text(admin_client.get("/queue/queues/"))
    row = re.search(r'\?queue=mail">mail</a></th>(.*?)</tr>', admin_client.get("/queue/").text, re.S)[1]
    _backlog, oldest_wait, *_ = re.findall(r"<td[^>]*>(.*?)</td>", row)
    assert oldest_wait == said


def test_the_counts_are_the_same_everywhere(database, admin_client):
    failed(3, queue="mail")
    ended("permanent", queue="mail"), ended("permanent", queue="mail")
    expire(claimed(queue="mail")[1])
    enqueue_many(5, queue_name="mail")
    expected = {"dead": 3, "quarantined": 2, "running": 1, "ready": 5}

    assert {state: n for state, n in cli("status", "--json").json["counts"].items() if n} == expected
    found = scrape(admin_client)
    assert {state: found["jobs", "mail", state] for state in expected} == expected
    for state, count in expected.items():
        assert len(admin_client.get("/admin/queueops/job/", {"state": state}).context["cl"].result_list) == count
        if state != "running":
            assert checked(state, **{f"max_{state}": 0}).value == count
    overview = text(admin_client.get("/queue/"))
    for said in ("2 jobs in quarantine", "3 dead letters", "Backlog now 5 ", "Running now 1 ", "1 expired lease"):
        assert said in overview
    assert found["expired_leases", "mail"] == 1


@pytest.mark.parametrize("stall", [lambda: queueops.pause("mail"), lambda: Worker.objects.update(queues=["other"])])
def test_a_queue_in_which_nothing_can_start_is_not_draining_on_any_page(database, admin_client, stall):
    ended("returned", queue="mail")
    enqueue_many(5, queue_name="mail")
    for path in ("/queue/", "/queue/queues/"):
        assert "not draining" not in text(admin_client.get(path))
    stall()
    for path in ("/queue/", "/queue/queues/"):
        page = text(admin_client.get(path))
        assert "not draining" in page
        assert not re.search(r"about \d", page)
