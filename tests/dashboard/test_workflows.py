"""A workflow's page, and suspended jobs on every other page."""

import re
from contextlib import suppress
from datetime import timedelta

import pytest

import queueops
from queueops import problems
from queueops.dashboard.job_page import job as job_page
from queueops.dashboard.job_page.time_axis import Axis
from queueops.fields import SECOND
from queueops.models import Job, Step
from queueops.queries.snapshot import Snapshot
from queueops.rules.schedules.cron import Cron
from queueops.store.operator import many_jobs
from queueops.store.schedules import declared_schedules
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.dashboard.situations import PAGES, field, listed, text
from tests.store.puppet import ago
from tests.workflows.tasks import approve, batch_of, halve, halve_all, halve_one, nap, suspended


@queueops.task(takes_context=True)
def order(context, password=""):
    context.checkpoint("items", lambda: [2, 4])
    context.gather("pick", map(halve.prepare, [2, 4]))
    return context.receive(f"approval{password}", timeout=timedelta(days=2))


@queueops.task(takes_context=True, ordered_by=lambda customer: customer)
def in_turn(context, customer):
    context.receive("go")


@queueops.task(takes_context=True)
def ship(context, found):
    def lose_the_answer():
        raise OSError("reset")

    def check():
        if not found:
            raise LookupError("the carrier is down")
        return found

    context.checkpoint("items", list)
    context.once("ship", lose_the_answer, check=check)


def page_of(client, job, **query):
    return client.get(f"/queue/jobs/{job.id}/", query)


def test_a_workflow_shows_its_steps_and_children_and_takes_the_awaited_value(operator):
    job = order.enqueue()
    run_jobs()
    page = page_of(operator, job)
    said, children = text(page), [child.id for child in batch_of(job).jobs]
    assert "Suspended until a value is sent for “approval”; it times out in 2 days." in said
    assert "pick gather 2 of 2 completed" in said
    assert list(map(int, re.findall(r'id="child-(\d+)"', page.text))) == children
    for entry in ("Checkpoint “items” stored", "Jobs enqueued for “pick”", "Attempt 1 resumed", "Suspended in “pick”"):
        assert entry in said
    assert f"the step “pick” of {job}" in text(operator.get(f"/queue/jobs/{children[0]}/"))

    form = {"step": field(page, "step"), "value": '{"by": "finance", "token": "hunter2hunter2"}', "note": "rang"}
    answer = text(operator.post(f"/queue/jobs/{job.id}/send/", form, follow=True))
    assert "Value sent for “approval” by olga" in answer
    assert "hunter2" not in answer
    again = operator.post(f"/queue/jobs/{job.id}/send/", form | {"value": "1"}, follow=True)
    assert "has already been sent by olga" in text(again)
    run_jobs()
    assert Job.objects.get(id=job.id).result["by"] == "finance"


@pytest.mark.parametrize(("value", "says"), [("{by: 1}", "This is not JSON"), (" ", "Enter it as"), ("[NaN]", "JSON")])
def test_a_bad_value_is_refused_and_handed_back(operator, value, says):
    job = suspended(approve)
    form = {"step": Step.objects.get().id, "value": value, "form_id": "1"}
    response = operator.post(f"/queue/jobs/{job.id}/send/", form)
    assert (response.status_code, says in response.text, value in response.text) == (409, True, True)
    assert Job.objects.get().suspended


def test_a_secret_in_a_steps_name_shows_nowhere(operator):
    job = order.enqueue(password="<i>hunter2hunter2")
    run_jobs()
    page = page_of(operator, job)
    pages = [page, operator.get("/queue/jobs/")]
    pages.append(operator.post(f"/queue/jobs/{job.id}/send/", {"step": field(page, "step"), "value": 1}, follow=True))
    assert not any("hunter2" in each.text for each in pages)
    assert Job.objects.get(id=job.id).state == "ready"


def test_the_buttons_of_a_suspended_job_say_what_they_do(operator):
    asleep, asking, gathering = suspended(nap, 3600), suspended(approve), suspended(halve_all, [2, 4])
    for job, offered in [(asleep, ["Wake now"]), (asking, ["Time out now"]), (gathering, [])]:
        assert re.findall("Wake now|Time out now|Run now", text(page_of(operator, job))) == offered
    assert "This also cancels 2 child jobs" in text(page_of(operator, gathering))
    operator.post(f"/queue/jobs/{gathering.id}/cancel/")
    assert [child.state for child in batch_of(gathering).jobs] == ["cancelled"] * 2
    assert "Timed out the wait for “approval”" in text(operator.post(f"/queue/jobs/{asking.id}/run-now/", follow=True))
    run_jobs()
    assert "no value was sent for “approval” in time" in text(page_of(operator, asking))


def test_a_suspended_job_is_taken_for_neither_delayed_nor_retrying(operator):
    waiting, delayed = suspended(approve), approve.using(run_after=timedelta(hours=1)).enqueue()
    Job.objects.filter(id=waiting.id).update(changed_at=ago(5 * 86400), enqueued_at=ago(5 * 86400))
    for query, ids in [("state=suspended", [waiting.id]), ("state=scheduled", [delayed.id])]:
        assert listed(operator.get(f"/queue/jobs/?{query}")) == ids
    assert "default suspended" in text(operator.get("/queue/jobs/", {"state": "suspended"}))
    assert listed(operator.get("/queue/retrying/")) == []
    assert "Scheduled 1 Suspended 1" in text(operator.get("/queue/queues/"))
    task = operator.get("/queue/task/", {"name": approve.name})
    assert "1 scheduled 1 suspended" in text(task)
    assert re.findall(r'(Scheduled|Suspended)\s*<span class="count">(\d+)', task.text) == [
        ("Scheduled", "1"),
        ("Suspended", "1"),
    ]
    metrics = operator.get("/queue/metrics").text
    assert 'queueops_jobs{queue="default",state="suspended"} 1.0' in metrics
    assert 'queueops_jobs{queue="default",state="scheduled"} 1.0' in metrics
    for path in (*PAGES, f"jobs/{waiting.id}/"):
        assert not re.search(r'datetime="[89]\d{3}-|\d,\d{3} days', operator.get(f"/queue/{path}").text), path
    assert problems.find(Snapshot()) == []


def test_a_schedule_whose_last_job_waits_shows_it_as_suspended(operator):
    declared_schedules.declare({approve.name: Cron("0 3 * * *", "UTC")})
    operator.post("/queue/schedules/run/", {"task": approve.name, "seen": 0})
    run_jobs()
    link = f'href="/queue/jobs/{Job.objects.get().id}/">suspended</a>'
    assert link in operator.get("/queue/schedules/").text


def test_a_line_behind_a_suspended_job_says_so_and_is_a_problem_only_after_a_while(viewer):
    head, behind = suspended(in_turn, 7), in_turn.enqueue(7)

    def titles():
        snapshot = Snapshot()
        return [title for each in problems.find(snapshot) if "line" in (title := each.describe(snapshot.now).title)]

    assert f"behind job {head.id} , which is suspended" in text(page_of(viewer, behind))
    assert "which is suspended" in text(viewer.get("/queue/held/"))
    assert titles() == []
    Job.objects.update(changed_at=ago(86400))
    assert titles() == [f"A line of {in_turn.name} is held up: job {head.id} is suspended"]


def test_the_page_says_what_a_check_found(viewer):
    found, in_doubt = ship.enqueue("parcel 1"), ship.enqueue("")
    run_jobs(limit=2)
    assert "first checks whether it happened" in text(page_of(viewer, found))
    queueops.send(in_doubt.id, "early", 1)
    Job.objects.update(run_after=ago(1))
    run_jobs()
    assert "Step “ship” checked: it had happened" in text(page_of(viewer, found))
    said = text(page_of(viewer, in_doubt))
    assert re.search("Step ship Started .* Its check .*the carrier is down.* Key to look for", said)
    assert "sent early" in said


def test_many_steps_are_paged(viewer, monkeypatch):
    monkeypatch.setattr(job_page, "STEPS", 2)
    job = order.enqueue()
    run_jobs()
    first, second, _ = Step.objects.values_list("id", flat=True)
    assert "1 step before these" in text(page_of(viewer, job))
    earlier = page_of(viewer, job, steps_before=second)
    assert re.findall(r'id="step-(\d+)"', earlier.text) == [str(first)]
    assert "2 steps after these" in text(earlier)


def test_the_axis_folds_a_long_sleep_and_keeps_the_rest_to_scale():
    days = 3 * 86400 * SECOND
    axis = Axis([0, 5_000, 15_000, 15_000 + days, 20_000 + days])
    assert axis.folds == [axis.stretch(15_000, 15_000 + days)] == [(61.5, 18)]
    assert (axis.stretch(0, 5_000).width, axis.stretch(5_000, 15_000).width) == (20.5, 41)
    assert [tick.label for tick in axis.ticks(0)] == ["0", "+15 ms", "+3 days"]
    even = Axis(range(0, 1001 * SECOND, SECOND))
    assert (even.folds, even.stretch(0, 500 * SECOND)) == ([], (0, 50))
    assert Axis([7]).stretch(7, 7) == (0, 0)


@queueops.task(takes_context=True)
def trip(context, raising=False):
    try:
        context.run("hotel", halve.prepare(3))
    except queueops.JobFailed:
        context.once("refund", list)
        if raising:
            raise


def test_a_failure_for_which_amends_were_made_is_not_called_safe_to_requeue(sqlite, operator):
    jobs = [trip.enqueue(), trip.enqueue(raising=True), halve_one.enqueue(3)]
    run_jobs()
    pruned, _, uncaught = children = [batch_of(job).jobs.get() for job in jobs]
    assert sum(prune.prune(0)) == 1
    for address in (f"/queue/jobs/{pruned.id}/", f"/queue/batches/{pruned.batch_id}/"):
        said = text(operator.get(address))
        assert f"Its workflow, job {jobs[0].id}, has gone on without it" in said and "again from the start" not in said
    assert "of the failure of “hotel”. A later step has started" in text(operator.get(f"/queue/jobs/{jobs[1].id}/"))
    assert many_jobs.bulk("requeue", [job.id for job in children], actor="ann").changed == [uncaught.id]


@queueops.task(takes_context=True)
def trip_with_failing_amends(context, first):
    try:
        context.run(first, halve.prepare(3)) if first == "hotel" else context.receive(first, timeout=0)
    except (queueops.JobFailed, TimeoutError):
        with suppress(queueops.JobFailed):
            context.run("refund", halve.prepare(5))
        raise


@pytest.mark.parametrize("first", ["hotel", "approval"])
def test_the_failure_that_stands_is_the_one_raised_again_and_not_the_latest(sqlite, operator, first):
    job = trip_with_failing_amends.enqueue(first)
    run_jobs()
    assert f"of the failure of “{first}”." in text(operator.get(f"/queue/jobs/{job.id}/"))


@queueops.task(takes_context=True, ordered_by=lambda account, other=None: account)
def transfer(context, account, other=None):
    return other and context.run("credit", transfer.prepare(other))


def test_workflows_that_wait_in_each_others_line_are_called_deadlocked(sqlite, operator):
    first, second = transfer.enqueue("ann", "bob"), transfer.enqueue("bob", "ann")
    bystander = transfer.enqueue("cy", "ann")
    run_jobs()
    assert f"Deadlocked: this job and job {second.id} each" in text(operator.get(f"/queue/jobs/{first.id}/"))
    assert "Deadlocked" not in text(operator.get(f"/queue/jobs/{bystander.id}/"))
    queueops.cancel(first.id)
    assert {second.id, bystander.id} <= {job.id for job in run_jobs() if job.state == "completed"}
