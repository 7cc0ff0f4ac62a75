"""Leases, workers, queues, schedules, the audit and the enqueue form."""

import re
import subprocess
import sys

import pytest

import queueops
from queueops import identity
from queueops.models import Audit, Job, Pause, Schedule, Worker
from queueops.rules.schedules.cron import Cron
from queueops.store import audit, workers
from queueops.store.operator import queues
from queueops.store.schedules import declared_schedules
from tests.dashboard.situations import claimed, ended, failed, next_link, text
from tests.store.puppet import Puppet, ago, expire, recover


def post(client, path, **data):
    return text(client.post(f"/queue/{path}", data, follow=True))


def register(**facts):
    worker = identity.registration()
    worker.slots = 4
    for name, value in facts.items():
        setattr(worker, name, value)
    workers.register(worker, 300)
    return worker


def test_a_lease_shows_its_owner_and_time_left_and_says_when_it_has_expired(viewer):
    _, claim = claimed()
    assert "on on-billing Lease: 5 min left" in text(viewer.get("/queue/leases/"))
    expire(claim)
    assert "The lease expired" in text(viewer.get("/queue/leases/"))


def test_a_job_far_slower_than_usual_for_its_task_is_pointed_out(viewer):
    failed(10)
    claimed("echo")
    claimed("unseen")
    assert "slower" not in text(viewer.get("/queue/leases/"))
    Job.objects.filter(state="running").update(changed_at=ago(600))
    assert text(viewer.get("/queue/leases/")).count("Far slower than usual") == 1


def test_a_dead_worker_is_never_shown_as_live_however_fresh_its_heartbeat(viewer):
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
        register(pid=process.pid, pid_started=identity.start_ticks(process.pid), memory_bytes=2**26, cpu_percent=12)
        page = text(viewer.get("/queue/workers/"))
        assert re.search(r"live all queues Running 0 of 4 .* CPU 12% Memory 64.0 MB .* verdict: alive", page)
        process.kill()
    page = text(viewer.get("/queue/workers/"))
    assert re.search(rf"dead all queues .* verdict: dead ; pid {process.pid} on \S+ no longer exists", page)
    assert "live" not in page
    queueops.enqueue("echo")
    assert "No live worker serves default" in text(viewer.get("/queue/"))


def test_a_worker_elsewhere_is_judged_by_its_heartbeat_and_remembered_once_lost(viewer):
    _, claim = claimed()
    assert re.search(
        rf"live .* 1 of 8 .* verdict: unknown .* echo #{claim.job_id}", text(viewer.get("/queue/workers/"))
    )
    Worker.objects.update(expires_at=ago(1))
    assert re.search("silent .* taken back as their leases expire", text(viewer.get("/queue/workers/")))
    recover("dead")
    assert "Lost in the last day Recovery took their jobs back. on-billing the test says dead" in text(
        viewer.get("/queue/workers/")
    )


def test_a_worker_can_be_asked_to_stop(operator):
    worker = Puppet()
    assert "Asked worker ann to stop" in post(operator, "workers/stop/", worker=worker.id, note="deploy")
    assert Worker.objects.get(id=worker.id).stopping
    assert "ann stopping" in text(operator.get("/queue/workers/"))
    assert "no longer registered" in post(operator, "workers/stop/", worker="nobody")


def test_a_queue_can_be_paused_for_a_while_and_resumed(operator):
    queueops.enqueue("echo", queue_name="mail")
    post(operator, "queues/pause/", queue="mail", note="provider is down", minutes=30)
    assert re.search(r"by olga .* resumes in 30 min \(.*\): provider is down", text(operator.get("/queue/queues/")))
    assert Puppet().claim() == []
    assert "Resumed mail" in post(operator, "queues/resume/", queue="mail")
    assert "Minutes: Ensure this value" in post(operator, "queues/pause/", queue="mail", minutes=0)
    assert not queues.paused()
    assert not Pause.objects.exists()


def test_a_stale_page_does_not_replace_a_colleagues_pause(operator):
    queueops.pause("mail", actor="ana", reason="wrong draft")
    assert "Already paused by ana (wrong draft)" in post(operator, "queues/pause/", queue="mail", minutes=5)
    assert list(Pause.objects.values_list("actor", "until")) == [("ana", None)]


def test_a_schedule_is_told_in_words_and_can_run_now_without_moving(operator):
    declared_schedules.declare({"echo": Cron("0 3 * * *", "Europe/Paris")})
    next_at = Schedule.objects.get().next_at
    assert "At 03:00 every day · Europe/Paris" in text(operator.get("/queue/schedules/"))
    post(operator, "schedules/run/", task="echo", note="catching up")
    assert (Job.objects.get().events.get().actor, Schedule.objects.get().next_at) == ("olga", next_at)
    assert "fail has no schedule" in post(operator, "schedules/run/", task="fail")
    post(operator, "schedules/forget/", task="echo")
    assert not Schedule.objects.exists()


def test_a_schedule_whose_code_only_the_workers_have_runs_in_its_last_queue(operator):
    declared_schedules.declare({"elsewhere": Cron("@daily", "UTC")})
    Schedule.objects.update(last_job_id=ended("returned", task="elsewhere", queue="reports").id)
    post(operator, "schedules/run/", task="elsewhere")
    assert Job.objects.get(state="ready").queue == "reports"


def test_the_audit_outlives_the_job_and_pages_back(viewer):
    (job_id,) = failed()
    queueops.requeue(job_id, actor="ann", note="provider is back")
    Job.objects.all().delete()
    for n in range(50):
        audit.record_now("bob", "pause", f"queue {n}")
    newest = viewer.get("/queue/audit/")
    assert text(newest).count("bob pause") == 50
    assert f"ann requeue echo #{job_id} provider is back" in text(viewer.get(next_link(newest)))


def test_the_form_enqueues_a_registered_task_once_per_key(operator):
    data = {"task": "record", "kwargs": '{"text": "hi"}', "queue": "mail", "priority": 5, "delay": 60, "key": "k"}
    assert "Enqueued job" in post(operator, "enqueue/", **data, note="by hand")
    job = Job.objects.get(task="record", queue="mail", priority=5, state="scheduled", key="k")
    assert job.kwargs == {"text": "hi"}
    assert (Audit.objects.get().job_id, job.events.get().note) == (job.id, "by hand")
    assert "already has that key" in post(operator, "enqueue/", **data)
    assert "payload (args and kwargs) differs" in post(operator, "enqueue/", **data | {"kwargs": '{"text": "ho"}'})
    assert (Job.objects.count(), Audit.objects.count()) == (1, 1)


@pytest.mark.parametrize(
    ("task", "kwargs", "says"),
    [
        ("os.system", "", "valid choice"),
        ("record", "{text: 1}", "This is not JSON"),
        ("record", "[1]", "must be a JSON object"),
        ("record", '{"txet": 1}', "do not fit record(text)"),
        ("hold", "", "do not fit hold(until)"),
        ("record", '{"text": NaN}', "text"),
    ],
)
def test_the_form_says_what_is_wrong_and_keeps_what_was_typed(operator, task, kwargs, says):
    page = post(operator, "enqueue/", task=task, kwargs=kwargs)
    assert says in page
    assert kwargs in page
    assert not Job.objects.exists()
