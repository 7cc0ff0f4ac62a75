"""What an action on one job of a workflow does to the jobs above and below it."""

from contextlib import suppress

import pytest

import queueops
from queueops.models import Audit, Batch, BulkAction, Job
from queueops.store.batches import batch_actions, families
from queueops.store.operator import one_job
from queueops.store.upkeep import restore
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import client_with, field, lost_inside, text
from tests.flow.tasks import claim_all
from tests.store.puppet import Puppet, at_once, judging, mark
from tests.support.jobs import fresh, kinds, where
from tests.workflows.tasks import batch_of, halve, halve_all, halve_one, mend, nest, summarise, suspended

pytestmark = pytest.mark.slow_on_servers


@pytest.fixture
def operator(db):
    return client_with("view_job", "operate_job")


def states(**filters):
    return [job.state for job in Job.objects.filter(**filters).order_by("id")]


def innermost():
    return Job.objects.filter(task=halve.name).latest("id")


def page_of(client, job):
    return client.get(f"/queue/jobs/{job.id}/")


def press(client, job, button, **data):
    return text(client.post(f"/queue/jobs/{job.id}/{button}/", data, follow=True))


def in_bulk(client, action, jobs):
    """What the count says beforehand, and what the action's page says afterwards."""
    count = client.get("/queue/bulk/", {"action": action, "scope": "selected", "id": [job.id for job in jobs]})
    return text(count), text(client.post("/queue/bulk/", {"run": field(count, "run")}, follow=True))


# Nothing of a cancelled workflow starts


@queueops.task(takes_context=True)
def cancelled_on_the_way(context, call):
    queueops.cancel(context.job_id, actor="ann")
    if call == "run":
        context.run("charge", halve.prepare(2))
    else:
        context.gather("charge", [halve.prepare(2)])


@pytest.mark.parametrize("call", ["run", "gather"])
def test_a_workflow_that_is_cancelled_while_it_runs_makes_no_child(database, call):
    job = cancelled_on_the_way.enqueue(call)
    run_jobs()
    assert (states(), Batch.objects.count(), kinds(job)[-1]) == (["cancelled"], 0, "cancelled")


@pytest.mark.parametrize("kind", ["checkpoint", "run", "receive", "suspend"])
def test_a_workflow_that_is_cancelled_while_it_runs_reaches_no_further_step(database, kind):
    job = halve_one.enqueue(2)
    claim = Puppet().claim_one()
    queueops.cancel(job.id)
    assert mark(claim, "reach", "next", kind=kind).permit == "cancelled"


def test_a_request_to_stop_reaches_the_children_before_the_workflow_has_stopped(database):
    job = suspended(halve_all, [2, 4])
    Job.objects.filter(id=job.id).update(state="ready", reason="", priority=1)  # as between its batch and its wait
    worker = Puppet()
    claim = worker.claim_one()
    queueops.cancel(job.id, actor="ann", note="refunded")
    assert (claim_all(worker), states()) == ([], ["running", "cancelled", "cancelled"])
    assert worker.settle(claim, "cancelled") == "cancelled"
    assert {child.events.last().actor for child in batch_of(job).jobs} == {"ann"}
    assert (batch_of(job).action_actor, batch_of(job).action_note) == ("ann", "refunded")


def test_no_job_starts_at_any_depth_before_the_cancel_has_got_down_to_it(database):
    outer = nest.enqueue(4)
    run_jobs(limit=5)
    one_job.cancel(outer.id, actor="ann")  # Its caller dies before it can carry the cancel on.
    assert claim_all(Puppet()) == []
    assert (states(), innermost().events.last().actor) == (["cancelled"] * 6, "ann")


def test_a_running_grandchild_starts_no_step_before_the_cancel_has_got_down_to_it(database):
    outer = nest.enqueue(2)
    run_jobs(limit=3)
    worker = Puppet()
    claim = worker.claim_one()
    one_job.cancel(outer.id, actor="ann")
    assert mark(claim, "start", "charge").permit == "cancelled"
    assert innermost().events.get(kind="cancel_requested").actor == "ann"


def test_a_cancel_that_a_backup_caught_halfway_still_holds_after_the_restore(database):
    outer = nest.enqueue(2)
    run_jobs(limit=3)
    one_job.cancel(outer.id, actor="ann")
    restore.after_restore(judging("dead"))
    assert "Requeued 0 jobs" in cli("requeue", "--restored", code=4).out
    assert run_jobs() == []
    for job in Job.objects.filter(state="quarantined"):
        with pytest.raises(queueops.InvalidTransition, match="cancelled"):
            queueops.requeue(job.id)


def test_neither_a_retry_nor_a_requeue_overtakes_a_cancel(database):
    outer = nest.enqueue(1, 3)
    run_jobs()
    one_job.cancel(outer.id, actor="ann")
    child = innermost()
    for overtake in (batch_of(outer).retry, lambda: queueops.requeue(child.id, despite_amends=True)):
        with pytest.raises(queueops.InvalidTransition, match="is being cancelled by ann"):
            overtake()
    assert (run_jobs(), states()) == ([], ["cancelled"] * 3)


def test_discarding_a_workflow_discards_the_child_that_it_died_of(database):
    job = halve_one.enqueue(3)
    run_jobs()
    queueops.cancel(job.id)
    assert states() == ["cancelled", "cancelled"]


def test_the_children_of_a_quarantined_member_are_cancelled_with_its_batch(database):
    batch = queueops.batch([halve_one.prepare(2)])
    run_jobs(limit=1)
    batch.jobs.update(state="quarantined", reason="uncertain")
    batch.cancel()
    assert states() == ["quarantined", "cancelled"]


def test_then_of_a_cancelled_batch_waits_for_a_person_even_if_every_member_completes(database, operator):
    batch, worker = queueops.batch([halve.prepare(2)], then=summarise.prepare()), Puppet()
    claim = worker.claim_one()
    batch.cancel(actor="ann")
    assert (worker.settle(claim, result=1), run_jobs(), where(batch.then)) == ("completed", [], "dead batch_failed")
    assert "was cancelled, although all its jobs completed" in text(page_of(operator, batch.then))
    queueops.requeue(batch.then.id)
    assert [job.result["results"] for job in run_jobs()] == [[1]]


# An action says all that it changes


@pytest.mark.parametrize("then_is", ["dead", "suspended"])
def test_discarding_then_leaves_the_members_alone(database, operator, then_is):
    batch = queueops.batch(map(halve.prepare, [1] * 20), then=summarise.prepare())
    run_jobs()
    for job in batch.jobs[:10]:
        queueops.requeue(job.id)
    if then_is == "dead":
        before, after = in_bulk(operator, "cancel", [batch.then])
        assert "Discard 1 job?" in before and "also" not in before and "1 job discarded Discard" in after
    else:
        queueops.requeue(batch.then.id), queueops.cancel(batch.then.id)
    assert len(claim_all(Puppet())) == 10
    assert states() == ["running"] * 10 + ["dead"] * 10 + ["cancelled"]


def test_a_bulk_discard_counts_the_children_beforehand_and_on_the_record(database, operator):
    workflows = [halve_all.enqueue([1, 3, 2]), nest.enqueue(1, 5)]
    run_jobs()
    before, after = in_bulk(operator, "cancel", workflows)
    assert "Discard 2 jobs?" in before and "This also cancels 4 child jobs" in before
    assert "2 jobs discarded, with 4 child jobs" in after
    assert "2 jobs discarded, with 4 child jobs" in text(operator.get("/queue/audit/"))
    run_jobs()
    assert (states(state="cancelled"), states(state="dead")) == (["cancelled"] * 6, [])


def test_the_cancel_of_one_workflow_counts_its_children_everywhere(database, operator):
    job = nest.enqueue(2)
    run_jobs(limit=3)
    assert "This also cancels 3 child jobs" in text(page_of(operator, job))
    assert "This also cancels 3 child jobs" in cli("cancel", job.id, "--dry-run").out
    assert "1 unfinished job, and 2 child jobs of theirs." in text(operator.get(f"/queue/batches/{batch_of(job).id}/"))
    assert "is waiting, and will take this as a failure" in text(page_of(operator, innermost()))
    assert states(state="cancelled") == []

    assert f"{nest.name}, with 3 child jobs." in press(operator, job, "cancel")
    assert (Audit.objects.get().target, states()) == (f"{nest.name}, with 3 child jobs", ["cancelled"] * 4)


def test_children_past_the_limit_are_counted_as_so_many_or_more(sqlite, monkeypatch):
    monkeypatch.setattr(families, "MOST_COUNTED", 3)
    job = suspended(halve_all, [2] * 5)
    assert cli("cancel", job.id).out == f"Job {job.id} is now cancelled, with 3 or more child jobs.\n"
    assert states() == ["cancelled"] * 6


def test_the_audit_of_a_batch_counts_the_jobs_below_and_above(database):
    batch = queueops.batch([halve.prepare(2), halve_all.prepare([3, 5])], then=summarise.prepare())
    run_jobs()
    assert "1 dead job, and 2 child jobs of theirs" in cli("retry-batch", batch.id, "--dry-run").out
    batch.retry()
    assert Audit.objects.get().target == f"batch {batch.id}: 4 jobs"
    assert Job.objects.filter(events__kind="requeued").count() == 4


# A job that has died waiting comes back with what it waited for


def test_then_goes_on_once_its_last_dead_member_is_requeued(database, operator):
    batch = queueops.batch(map(halve.prepare, [1, 2, 3]), then=summarise.prepare())
    run_jobs()
    first, last = batch.jobs.filter(state="dead")
    mend(first), mend(last), queueops.requeue(first.id), run_jobs()
    assert where(batch.then) == "dead batch_failed"

    assert "This also requeues 1 job that had died waiting." in text(page_of(operator, last))
    assert "with 1 job that had died waiting." in press(operator, last, "requeue")
    run_jobs()
    assert batch.then.result["results"] == [4, 1, 4]
    assert batch.then.events.get(kind="requeued").actor == "olga"


def test_every_workflow_above_a_requeued_child_goes_on(database, operator):
    outer = nest.enqueue(2, 3)
    run_jobs()
    mend(innermost())
    before, after = in_bulk(operator, "requeue", [innermost()])
    assert "This also requeues 3 jobs that had died waiting." in before
    assert "1 job requeued, with 3 jobs that had died waiting" in after
    run_jobs(raise_errors=True)
    assert (fresh(outer).result, Job.objects.count()) == (4, 4)


@pytest.mark.databases("postgresql", "mariadb")
def test_two_operators_who_each_requeue_a_child_bring_the_workflow_back_once(database):
    for _ in range(5):
        batch = queueops.batch([halve_one.prepare(1), halve_one.prepare(3)], then=summarise.prepare())
        run_jobs()
        children = list(Job.objects.filter(task=halve.name, state="dead"))
        for child in children:
            mend(child)
        done = at_once(*(lambda child=child: queueops.requeue(child.id) for child in children))
        assert [job.id for job in done] == [child.id for child in children]
        run_jobs(raise_errors=True)
        assert (batch.then.result["results"], kinds(batch.then).count("requeued")) == ([4, 4], 1)


# A failure for which a workflow may have made amends


@queueops.task(takes_context=True)
def book_or_refund(context, how):
    if how == "gather":
        rooms = context.gather("hotel", [halve.prepare(2), halve.prepare(3)], allow_failures=True)
        return "refunded" if rooms.failed else "booked"
    try:
        return context.run("hotel", halve.prepare(3) if how == "run" else nest.prepare(1, 3))
    except queueops.JobFailed:
        return "refunded"


@pytest.mark.parametrize("how", ["run", "gather", "nested"])
def test_a_child_that_its_workflow_has_gone_on_from_runs_only_with_a_confirmation(database, operator, how):
    job = book_or_refund.enqueue(how)
    run_jobs()
    mend(child := innermost())
    batch = Batch.objects.get(id=child.batch_id)
    for requeue in (lambda: queueops.requeue(child.id, force=True), batch.retry):
        with pytest.raises(queueops.InvalidTransition, match=f"Job {job.id} has gone on .*despite_amends=True"):
            requeue()
    assert "--despite-amends" in cli("requeue", child.id, code=4).err
    assert "--despite-amends" in cli("retry-batch", batch.id, code=4).err
    assert "has gone on without it" in cli("requeue", "--dead", code=4).err
    assert "may have made amends" in press(operator, child, "requeue")
    assert (run_jobs(), where(child), BulkAction.objects.get().changed) == ([], "dead error", 0)

    assert 'name="despite_amends"' in page_of(operator, child).text
    press(operator, child, "requeue", despite_amends="1")
    run_jobs()
    assert (fresh(child).result, fresh(job).result) == (4, "refunded")


def test_a_restore_does_not_take_the_need_for_that_confirmation_away(sqlite, operator):
    book_or_refund.enqueue("run")
    run_jobs()
    child = innermost()
    Job.objects.filter(id=child.id).update(state="quarantined", reason="restored")
    answer = {"answer": "requeue", "note": "safe", "seen": field(page_of(operator, child), "seen")}
    assert "may have made amends" in press(operator, child, "resolve", **answer)
    assert "Tick this to let it go on" in text(page_of(operator, child))
    assert "Requeued" in press(operator, child, "resolve", despite_amends="on", **answer)


def test_a_confirmed_retry_requeues_all_that_a_workflow_has_gone_on_from(sqlite, operator):
    job = book_or_refund.enqueue("gather")
    run_jobs()
    address = f"/queue/batches/{batch_of(job).id}/"
    assert "Run them all the same" in text(operator.get(address))
    assert "may have made amends" in text(operator.post(f"{address}retry/", follow=True))
    operator.post(f"{address}retry/", {"despite_amends": "1"})
    assert where(innermost()) == "ready"


# Every answer makes older forms stale


@pytest.mark.parametrize("late_answer", ["complete", "discard", "not_happened"])
def test_an_answer_about_one_of_two_open_steps_makes_an_older_page_stale(database, operator, late_answer):
    job = Job.objects.get(id=lost_inside("charge", "mail").job_id)
    seen = field(page_of(operator, job), "seen")
    queueops.requeue(job.id, happened=False, step="charge", actor="ann")
    said = press(operator, job, "resolve", answer=late_answer, step="mail", note="done", seen=seen)
    assert "has changed since this form was shown" in said and "ann answered about one of its steps" in said
    assert (where(job), job.steps.count()) == ("quarantined uncertain", 1)

    press(operator, job, "resolve", answer=late_answer, note="done", seen=field(page_of(operator, job), "seen"))
    assert fresh(job).state != "quarantined"


def test_an_answer_takes_its_job_out_of_a_bulk_action_that_was_counted_earlier(database, operator):
    job = Job.objects.get(id=lost_inside("charge", "mail").job_id)
    count = operator.get("/queue/bulk/", {"action": "complete", "scope": "selected", "quarantine": 1, "id": job.id})
    queueops.requeue(job.id, happened=False, step="charge")
    said = text(operator.post("/queue/bulk/", {"run": field(count, "run"), "note": "all done"}, follow=True))
    assert "changed after it was counted" in said and where(job) == "quarantined uncertain"


def test_a_correction_makes_an_older_page_stale(sqlite):
    job_id = lost_inside("charge").job_id
    queueops.requeue(job_id, happened=True, result="ch_1")
    seen = one_job.version(job_id)
    queueops.correct_step(job_id, happened=False, actor="ann")
    with pytest.raises(queueops.InvalidTransition, match="ann answered"):
        batch_actions.cancel_job(job_id, seen=seen)


@queueops.task(takes_context=True)
def go_on_without(context):
    with suppress(queueops.JobFailed):
        context.run("inner", nest.prepare(0, 3))


def test_a_count_leaves_out_what_the_amends_will_refuse_and_a_confirmation_is_on_record(sqlite):
    go_on_without.enqueue(), run_jobs()
    child = innermost()
    said = cli("requeue", child.id, "--dry-run").out
    assert "This skips 1 job whose workflow has gone on" in said and "also requeues" not in said
    assert "also requeues 1 job" in cli("requeue", child.id, "--dry-run", "--despite-amends").out
    cli("requeue", child.id, "--despite-amends", "--note", "by phone")
    assert Audit.objects.get(action="requeue").note == "Confirmed despite any amends. by phone"


def test_a_child_that_has_been_asked_to_stop_already_is_not_counted_again(sqlite):
    job = suspended(halve_one, 2)
    queueops.cancel(Puppet().claim_one().job_id)
    assert not families.cancelled_with([job.id])
