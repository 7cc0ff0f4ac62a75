"""Every kind of change takes the same number of statements for many jobs as for few, and waits for no job's row."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError, connections

import queueops
from queueops.models import Job
from queueops.rules.states import State
from queueops.store import db, transitions
from queueops.store.attempts import settle
from queueops.store.operator import many_jobs
from queueops.store.records import Change, Mark, Output, StepAction
from queueops.store.upkeep import restore
from tests.store.costs import statements_of
from tests.store.puppet import Puppet, ago, judging, left_open, make_due, mark, recover, report
from tests.support.databases import delete_all_rows
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until


@queueops.task(max_running=1, max_running_by=lambda customer: customer, max_attempts=2)
def sync(customer):
    pass


def life_of(count):
    """The statements that each stage takes for this many jobs, each with a job blocked behind it."""
    worker, claims, costs = Puppet(), [], {}

    def stage(name, action):
        costs[name] = statements_of(action)

    def say(action, text=None):
        return worker.cycle(marks=[Mark(claim, StepAction(action), "charge", text) for claim in claims])

    def end(*endings):
        reports = [report(claim, endings[n % len(endings)], n) for n, claim in enumerate(claims)]
        stage(f"end as {endings}", lambda: worker.cycle(reports=reports))

    def claim():
        claims[:] = worker.claim(count)
        assert len(claims) == count

    stage("enqueue", lambda: queueops.enqueue_many(sync.prepare(n) for n in range(count) for _ in range(9)))
    stage("claim", claim)
    stage("start", lambda: say("start"))
    stage("undo", lambda: say("undo", "declined"))
    say("start")
    stage("finish", lambda: say("finish", "1"))
    stage("output", lambda: worker.cycle(outputs=[Output(claim, "log", {"done": claim.job_id}) for claim in claims]))
    end("returned", "error", "permanent", "snoozed")
    end("error")  # Too late by now.
    Job.objects.filter(state="scheduled").update(run_after=ago(1))
    stage("promote and claim", claim)
    say("start")
    stage("recover", lambda: recover("dead"))
    ids = list(Job.objects.values_list("id", flat=True))
    stage("requeue", lambda: many_jobs.bulk("requeue", ids, actor="ops", quarantined=True, delay=lambda id: id))
    stage("run now", lambda: many_jobs.bulk("run_now", ids, actor="ops"))
    stage("restore", lambda: restore.after_restore(judging("dead")))
    stage("cancel", lambda: many_jobs.bulk("cancel", ids, actor="ops", quarantined=True))
    return costs


@pytest.mark.databases("postgresql", "mariadb")
def test_more_jobs_take_no_more_round_trips(database):
    few = life_of(4)
    delete_all_rows()
    assert life_of(20) == few


def test_each_job_of_a_batch_gets_its_own_values(database):
    texts = ["plain", 'it\'s "quoted" \\ %s ? {}', "é 😀", "", None, 1.5, ["null"]]
    jobs, worker = [echo.enqueue() for _ in [*texts, "error"]], Puppet()
    *returning, failing = worker.claim()
    worker.cycle(marks=[Mark(claim, StepAction.START, f"%s ? '{n}") for n, claim in enumerate(returning)])
    worker.cycle(
        marks=[Mark(claim, StepAction.FINISH, f"%s ? '{n}", str(n)) for n, claim in enumerate(returning)],
        reports=[*map(report, returning, ["returned"] * len(texts), texts), report(failing, "error")],
    )
    assert [fresh(job).result for job in jobs] == [*texts, None]
    assert [where(job) for job in jobs] == ["completed"] * len(texts) + ["scheduled error"]
    assert [job.steps.get().result_json for job in jobs[:-1]] == [str(n) for n in range(len(texts))]
    assert kinds(jobs[0]) == ["enqueued", "claimed", "step_started", "step_finished", "completed"]


@pytest.mark.parametrize("stale", [{"state": "ready"}, {"token": 1}, {"token": None}], ids=str)
def test_a_change_that_was_decided_on_an_outdated_row_undoes_its_whole_batch(database, stale):
    ids = queueops.enqueue_many([echo.prepare()] * 2)
    Puppet().claim()

    @db.write
    def cancel_both(tx):
        first, second = tx.lock_jobs(ids, wait=True).values()
        values = {"state": State.CANCELLED, "token": None, "lease_expires_at": None}
        transitions.apply(tx, [Change(first, values), Change(second._replace(**stale), values)])

    with pytest.raises(DatabaseError, match="matched 1 rows instead of 2"):
        cancel_both()
    assert Job.objects.filter(state="running").count() == 2


@pytest.mark.databases("postgresql", "mariadb")
def test_a_locked_job_is_put_off_while_the_others_settle_and_new_ones_start(database):
    locked, other, worker = echo.enqueue(), echo.enqueue(), Puppet()
    claims = worker.claim()
    mark(claims[0], "start", "charge")
    said = {
        "marks": [Mark(claims[0], StepAction.FINISH, "charge", "1")],
        "outputs": [Output(claims[0], "", {"done": 1})],
    }
    with left_open(lambda: queueops.cancel(locked.id)):
        new = echo.enqueue()
        found = worker.cycle(1, list(map(report, claims)), **said)
        assert (found.postponed, found.replies, where(other), where(new)) == ({locked.id}, [], "completed", "running")
    worker.cycle(0, [report(claims[0])], **said)
    assert kinds(locked)[-3:] == ["cancel_requested", "step_finished", "completed"]


@pytest.mark.databases("postgresql", "mariadb")
def test_a_due_job_that_is_locked_does_not_keep_a_worker_spinning(database):
    worker, job = Puppet(), echo.using(run_after=600).enqueue()
    make_due(job)
    with left_open(lambda: queueops.cancel(job.id)):
        cycle = worker.cycle(slots=1)
    assert (cycle.claims, cycle.more) == ([], False) and cycle.due_in >= 0.1


@pytest.mark.databases("postgresql", "mariadb")
def test_a_lease_is_judged_by_the_time_after_the_wait_for_its_row(database):
    job = echo.enqueue()
    claim = Puppet(lease=1).claim_one()
    complete = db.write(settle.complete_with_handler)
    with ThreadPoolExecutor(1) as handler:
        handler.submit(db.now).result()
        with left_open(lambda: Job.objects.select_for_update().get()):
            in_time = handler.submit(complete, claim, report(claim).outcome, 0.1)
            wait_until(lambda: db.now() > fresh(job).lease_expires_at)
        handler.submit(connections.close_all)
    assert (in_time.result(), where(job)) == (False, "running")
