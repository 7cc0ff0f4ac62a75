"""What an operator is told about held, merged and expired jobs is true, enough to act on, and gives no secret away."""

import pytest
from django.db.models import F

import queueops
from queueops import metrics, problems
from queueops.models import Job, Timer
from queueops.problems import jobs as job_problems
from queueops.queries.flow import pace
from queueops.queries.snapshot import Snapshot
from queueops.store import due
from tests.cli.command import cli
from tests.dashboard.flowing import call, hook, log_in, pay, poll, reindex, render, stalled, why
from tests.dashboard.situations import enqueue_many, settle, text
from tests.store.puppet import Puppet, ago, report

pytestmark = pytest.mark.slow_on_servers


def complete_all(worker):
    settle(worker, [report(claim) for claim in worker.claim(50)])
    worker.claim()


@pytest.mark.parametrize(("task", "secret"), [(call, "k9Zq7"), (log_in, "Hunter2-Hunter2"), (log_in, "Zq" * 300)])
def test_a_short_changed_or_long_secret_is_masked_as_a_value(viewer, admin_client, task, secret):
    head, behind = task.using(max_attempts=1).enqueue(secret), task.enqueue(secret)
    Puppet().work("error")
    pages = [viewer.get(f"/queue/{path}") for path in ("", "held/", f"jobs/{head.id}/", f"jobs/{behind.id}/")]
    pages.append(admin_client.get(f"/admin/queueops/job/{behind.id}/change/"))
    commands = [cli("status"), cli("show", behind.id)]
    for shown in (*map(text, pages), *(each.out for each in commands), str(cli("status", "--json").json)):
        assert "••••••" in shown
        assert secret[:5].lower() not in shown.lower()
        assert head.flow.line[-20:] not in shown


def test_beside_a_secret_a_value_that_is_a_visible_argument_is_shown(viewer):
    _, behind = (hook.enqueue(7, password="abc") for _ in range(2))
    Puppet()
    assert why(viewer, behind).startswith("Second in line for 7,")


def test_a_value_cannot_reverse_or_swamp_its_sentence(viewer):
    value = "a\N{RIGHT-TO-LEFT OVERRIDE}" + "b" * 150 + "z"
    _, behind = (hook.enqueue(value) for _ in range(2))
    Puppet()
    assert why(viewer, behind).startswith(f"Second in line for a\\u202e{'b' * 13}…{'b' * 18}z, behind job")
    assert f"Line a\\u202e{'b' * 150}z" in text(viewer.get(f"/queue/jobs/{behind.id}/"))


@pytest.mark.parametrize("ending", ["error", "permanent"])
def test_a_head_says_that_it_holds_others_and_what_frees_them(operator, admin_client, ending):
    (head,), behind = stalled(1, behind=3, ending=ending)
    said = "3 jobs wait behind it in the line for c0, until it has completed or is discarded."
    assert why(operator, head).endswith(said)
    assert said in cli("show", head).out
    assert "Its line then goes on, with the 3 jobs behind it." in text(operator.get(f"/queue/jobs/{head}/"))
    assert "behind it" not in why(operator, behind[0])
    assert f"in line for c0, behind job {head}" in admin_client.get(f"/admin/queueops/job/{behind[0]}/change/").text


def test_several_stalled_lines_name_the_latest_and_the_fix_and_are_a_metric(database):
    heads, _ = stalled(3)
    Job.objects.exclude(id=heads[1]).update(enqueued_at=ago(60), changed_at=ago(60))
    latest = f"The latest is behind job {heads[1]} of flowing.hook, which is dead."
    assert f"{latest} Requeue or cancel the head of each." in cli("status").out
    [gauge] = (each for each in metrics.Collector().collect() if each.name == "queueops_stalled_lines")
    assert gauge.samples[0].value == 3


def test_the_time_to_drain_counts_the_used_window_of_the_slowest_value(database, viewer, monkeypatch):
    worker = Puppet()
    poll.enqueue("a"), poll.enqueue("a")
    complete_all(worker)
    assert "Time to drain about 1 h " in text(viewer.get("/queue/queues/"))
    queueops.enqueue_many(poll.prepare("b") for _ in range(4))
    complete_all(worker)
    assert "Time to drain about 3 h " in text(viewer.get("/queue/queues/"))
    monkeypatch.setattr(pace, "MOST_JOBS", 1)
    assert "Time to drain over 1 h " in text(viewer.get("/queue/queues/"))


def test_no_finish_is_promised_past_an_idle_head_whose_line_is_not_the_oldest(database, viewer, monkeypatch):
    monkeypatch.setattr(pace, "MOST_JOBS", 1)
    stalled(1, behind=0)
    worker = Puppet("bob")
    enqueue_many(5)
    complete_all(worker)
    hook.enqueue("healthy"), hook.enqueue("healthy")
    hook.using(run_after=7200).enqueue("late"), hook.enqueue("late")
    assert "Time to drain over 2 h" in text(viewer.get("/queue/queues/"))
    hook.enqueue("c0")
    assert "Time to drain not draining" in text(viewer.get("/queue/queues/"))


def test_jobs_that_expired_unstarted_are_a_lesser_problem_for_an_hour(database, viewer, monkeypatch):
    queueops.cancel(pay.enqueue().id)
    for _ in range(2):
        pay.using(expires=60).enqueue()
    Job.objects.update(expires_at=ago(1))
    Timer.objects.filter(kind="expiry").update(at=ago(1))
    list(due.fire_timers())
    page = viewer.get("/queue/")
    assert "2 jobs expired without starting In the last hour, of flowing.pay." in text(page)
    assert "jobs/?state=cancelled&amp;reason=expired&amp;since=1h" in page.text
    assert text(viewer.get("/queue/jobs/?state=cancelled&reason=expired&since=1h")).count("default expired") == 2
    assert problems.urgent(Snapshot()) == []
    monkeypatch.setattr(job_problems, "MOST_CANCELLED", 2)
    assert "2+ jobs expired without starting" in cli("status").out
    Job.objects.update(changed_at=ago(3601))
    assert problems.find(Snapshot()) == []


@pytest.mark.parametrize(("task", "held"), [(hook, "second in line"), (poll, "held by the rate"), (render, "held by")])
def test_run_now_says_what_still_holds_the_job(operator, task, held):
    task.enqueue(7)
    Puppet().claim_one()
    job = task.using(run_after=3600).enqueue(7)
    answer = text(operator.post(f"/queue/jobs/{job.id}/run-now/", follow=True))
    assert f"is due now. But it is still {held}" in answer


def test_an_expiry_is_not_taken_for_that_of_the_head(viewer):
    stalled(1, behind=0)
    assert why(viewer, hook.using(expires=3600).enqueue("c0")).endswith("which is dead. This job expires in 1 h.")


def test_a_unique_job_says_only_what_a_further_enqueue_can_still_do(viewer):
    job, worker = reindex.enqueue(1), Puppet()
    assert "It has the higher of the two priorities" in cli("enqueue", "flowing.reindex", '{"shop": 1}').out
    Job.objects.update(enqueued_at=F("run_after") - 6000 * 10**6)
    assert "No enqueue can put that off" in why(viewer, job)
    queueops.run_now(job.id)
    worker.work()
    assert "Unique Later enqueues are no longer merged into it" in text(viewer.get(f"/queue/jobs/{job.id}/"))
