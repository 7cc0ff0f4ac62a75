from datetime import date, timedelta

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from opentelemetry.trace import NonRecordingSpan, SpanContext, use_span

import queueops
from queueops import InvalidJob, problems, registry
from queueops.models import Audit, Job, Schedule, StoredSchedule, Worker
from queueops.queries.snapshot import Snapshot
from queueops.recurring.definitions import tick_of
from queueops.rules.schedules.timing import Every
from queueops.store import db
from queueops.store.schedules import declared_schedules, schedule_rows, ticks
from queueops.store.upkeep import prune, restore
from queueops.testing import run_jobs
from queueops.testing.schedules import tick
from tests.schedules.rounds import one_round, overdue
from tests.schedules.tasks import MIDDLEWARE, digest, tenant, trace
from tests.store.puppet import Puppet, ago, at_once, judging, left_open
from tests.support.shop.tasks import echo

HOUR = 3600


def store(name="digest:7", customer_id=7, **when):
    return queueops.schedule(name, digest.prepare(customer_id=customer_id), **(when or {"every": HOUR}))


def row(name="digest:7"):
    return StoredSchedule.objects.get(name=name)


def troubles():
    snapshot = Snapshot()
    found = [each for each in problems.urgent(snapshot) if each.kind in ("missed_schedules", "refused_ticks")]
    return [problem.describe(snapshot.now) for problem in found]


def test_a_tick_makes_one_job_that_names_its_schedule_and_the_beat_is_kept(database):
    assert store() and store("digest:8", 8, cron="0 9 * * 1", timezone="Asia/Tokyo")
    one_round()
    assert not Job.objects.exists()
    overdue(5.5 * HOUR)
    due = row().next_at
    one_round()
    one_round()
    notes = {job.kwargs["customer_id"]: job.events.get().note for job in Job.objects.all()}
    assert notes[7].startswith("By the schedule digest:7, every 3,600 s, due since")
    assert notes[8].startswith("By the schedule digest:8, '0 9 * * 1' in Asia/Tokyo, due since")
    assert (Job.objects.count(), row().next_at) == (2, due + timedelta(hours=6))
    assert Job.objects.get(id=row("digest:8").last_job_id).kwargs == {"customer_id": 8}
    assert f"{row('digest:8').next_at:%a %H:%M}" == "Mon 00:00"


def test_both_calls_join_the_caller_s_transaction(database):
    store("kept")
    with transaction.atomic():
        assert store() and queueops.unschedule("kept")
        transaction.set_rollback(True)
    assert (StoredSchedule.objects.get().name, Audit.objects.count()) == ("kept", 1)
    assert not queueops.unschedule("digest:7")


def test_the_same_call_again_changes_nothing_and_does_not_resume(db):
    queueops.schedule("a", digest.prepare(x=1, y=2), every=HOUR)
    overdue()
    for pause in (False, True):
        if pause:
            schedule_rows.pause("a", stored=True)
        before = list(StoredSchedule.objects.values()), Audit.objects.count()
        assert not queueops.schedule("a", digest.prepare(y=2, x=1), every=timedelta(hours=1))
        assert (list(StoredSchedule.objects.values()), Audit.objects.count()) == before
    assert store("a", every=60)
    assert row("a").next_at is None


def test_names_compare_exactly(database):
    names = ["digest", "Digest", "dígest", "digest ", "🎉" * 255]
    assert all(map(store, names)) and queueops.unschedule("digest")
    assert sorted(StoredSchedule.objects.values_list("name", flat=True)) == sorted(names[1:])


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: store(""), "name must be a non-empty string"),
        (lambda: store("x" * 256), "over the limit of 255"),
        (lambda: queueops.unschedule("a\0"), "NUL"),
        (lambda: store(overlap="skip"), "needs cron or every"),
        (lambda: store(cron="often"), "cron 'often' is not valid"),
        (lambda: store(cron="@daily", timezone="Mars/Olympus"), "is unknown"),
        (lambda: queueops.schedule("a", digest, every=5), r"what task.prepare\(\) returns"),
        (lambda: queueops.schedule("a", digest.using(key="k").prepare(), every=5), "no key"),
        (lambda: queueops.schedule("a", digest.using(run_after=timezone.now()).prepare(), every=5), "no fixed time"),
    ],
)
def test_a_bad_call_stores_nothing(db, call, said):
    with pytest.raises(InvalidJob, match=said):
        call()
    assert not StoredSchedule.objects.exists()


def test_callers_who_race_for_a_name_make_one_schedule(database):
    assert sorted(at_once(*[transaction.atomic(store)] * 4)) == [False, False, False, True]
    assert (StoredSchedule.objects.count(), Audit.objects.count()) == (1, 1)


def recreate():
    queueops.unschedule("digest:7")
    store()


@pytest.mark.parametrize("change", [lambda: store(every=2 * HOUR), recreate], ids=["timing", "anew"])
def test_a_schedule_that_is_changed_gets_no_immediate_or_stale_tick(db, change):
    store()
    overdue(HOUR)
    stale = tick_of(row(), digest)
    change()
    assert ticks.fire([stale], "ann") == []
    one_round()
    assert not Job.objects.exists()


@pytest.mark.parametrize("late", [1, HOUR])
def test_new_arguments_keep_the_beat_and_a_request_made_from_the_old_ones_is_dropped(database, late):
    store()
    overdue(late)
    due, stale = row().next_at, tick_of(row(), digest)
    store(customer_id=8)
    assert (ticks.fire([stale], "ann"), row().next_at) == ([], due)
    one_round()
    assert Job.objects.get().kwargs == {"customer_id": 8}


def test_a_tick_follows_the_deployed_task_but_for_the_options_that_were_given(db, monkeypatch):
    store("plain")
    chosen = digest.using(queue_name="mail", priority=3, max_attempts=2, run_after=60, meta={"team": "a"})
    queueops.schedule("chosen", chosen.prepare(), every=HOUR)
    queueops.schedule("by name", queueops.Task(None, {"name": "digest"}).prepare(), every=HOUR)
    deployed = {"name": "digest", "queue_name": "bulk", "priority": -1, "max_attempts": 7, "timeout": 5}
    monkeypatch.setitem(registry._tasks, "digest", queueops.Task(digest.func, deployed))
    jobs = [tick(name) for name in ("plain", "by name", "chosen")]
    assert [(job.queue, job.priority, job.max_attempts, job.timeout, job.state, job.meta) for job in jobs] == [
        *[("bulk", -1, 7, 5, "ready", {})] * 2,
        ("mail", 3, 2, 5, "scheduled", {"team": "a"}),
    ]


def as_tenant(name, call, traceparent=None):
    tokens = tenant.set(name), trace.set(traceparent)
    try:
        return call()
    finally:
        tenant.reset(tokens[0])
        trace.reset(tokens[1])


def test_a_tick_keeps_the_stored_meta_but_not_the_trace_that_stored_it(db, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    assert as_tenant("acme", store, "00-1") and not as_tenant("acme", store, "00-2")
    overdue()
    one_round()
    assert Job.objects.get().meta == {"tenant": "acme", "in_transaction": False}
    assert as_tenant("other", lambda: tick("digest:7"), "00-3").meta == {"tenant": "acme", "traceparent": "00-3"}


def test_a_refused_tick_is_a_problem_and_holds_up_no_other(database, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    suspended = digest.using(meta={"suspended": True, "api_key": "sk_live_12345"})
    as_tenant("acme", lambda: queueops.schedule("bad", suspended.prepare(), every=HOUR))
    store()
    overdue()
    one_round()
    assert Job.objects.get().kwargs == {"customer_id": 7}
    (problem,) = troubles()
    assert problem.title == "Schedule makes no jobs: bad"
    assert "PermissionError: tenant is suspended, ••••••" in problem.quote and "suspended" not in problem.detail
    assert row("bad").next_at > db.now()
    with pytest.raises(InvalidJob, match="tenant is suspended"):
        tick("bad")
    assert as_tenant("acme", lambda: tick("bad")) and troubles() == []


def test_a_schedule_that_has_lost_its_task_waits_out_a_deploy_and_then_drops_its_ticks(database, monkeypatch):
    store()
    queueops.schedule("other", echo.prepare(), every=HOUR)
    with monkeypatch.context() as deploy:
        deploy.delitem(registry._tasks, "digest")
        overdue(120)
        one_round()
        assert [problem.title for problem in troubles()] == ["Missed schedule: digest:7"]
        for late in (601, 1):
            overdue(late, name="digest:7")
            one_round()
            assert row().next_at > db.now()
        assert "No running worker had the task digest" in troubles()[0].detail
    one_round()
    assert Job.objects.get().task == "echo"
    assert tick("digest:7") and troubles() == []


def test_a_worker_that_lacks_the_task_or_the_zone_leaves_the_tick_to_one_that_has_it(db):
    queueops.schedule("theirs", queueops.get_task("elsewhere").prepare(), every=HOUR)
    store("zoned", cron="@daily")
    StoredSchedule.objects.filter(name="zoned").update(timezone="Mars/Olympus")
    store()
    Puppet()
    Worker.objects.update(declares={"elsewhere": {}}, declares_digest="has-elsewher")
    overdue(HOUR)
    one_round()
    assert {left.name for left in ticks.due()} == {"theirs", "zoned"}
    assert Job.objects.count() == 1
    schedule_rows.pause("zoned", stored=True)
    with pytest.raises(queueops.InvalidTransition, match="lacks the time zone"):
        schedule_rows.resume("zoned", stored=True)


def test_skip_drops_a_tick_while_the_last_job_is_unfinished_and_not_dead(database):
    store(every=HOUR, overlap="skip")
    worker = Puppet()
    tick("digest:7")
    assert tick("digest:7") is None  # ready
    claim = worker.claim_one()
    assert tick("digest:7") is None  # running
    assert worker.settle(claim, "permanent") == "quarantined" and tick("digest:7") is None
    assert (row().skips, row().next_at > db.now(), troubles()) == (3, True, [])
    queueops.cancel(claim.job_id)
    Job.objects.filter(id=tick("digest:7").id).update(state="dead", reason="error")
    assert tick("digest:7") and worker.work() == "completed"
    assert tick("digest:7") and worker.work() and sum(prune.prune(0)) and tick("digest:7")


def test_a_resume_gives_no_tick_for_the_pause_and_a_deletion_ends_the_pause(database):
    store()
    overdue(HOUR)
    stale = tick_of(row(), digest)
    schedule_rows.pause("digest:7", stored=True)
    assert (ticks.fire([stale], "ann"), tick("digest:7"), troubles()) == ([], None, [])
    schedule_rows.resume("digest:7", stored=True)
    one_round()
    assert not Job.objects.exists() and row().next_at < db.now() + timedelta(hours=1, seconds=1)
    schedule_rows.pause("digest:7", stored=True)
    recreate()
    assert row("digest:7").paused_at is None and tick("digest:7")


@pytest.mark.databases("postgresql", "mariadb")
def test_a_schedule_that_an_open_transaction_holds_delays_only_itself(database):
    store(), store("digest:8", 8)
    overdue()
    with left_open(lambda: store(customer_id=9)):
        one_round()
        assert Job.objects.get().kwargs == {"customer_id": 8}
    one_round()
    assert Job.objects.count() == 2


def test_workers_that_tick_many_at_once_make_one_job_for_each_in_few_statements(database, monkeypatch):
    monkeypatch.setattr(ticks, "AT_ONCE", 10)
    with transaction.atomic():
        for number in range(30):
            store(f"digest:{number}", number)
    overdue()
    assert not any(isinstance(each, Exception) for each in at_once(*[one_round] * 3))
    one_round()
    assert sorted(job.kwargs["customer_id"] for job in Job.objects.all()) == list(range(30))
    statements = []
    for names in (["digest:1", "digest:2"], [f"digest:{number}" for number in range(10)]):
        overdue(name__in=names)
        with CaptureQueriesContext(connection) as queries:
            one_round()
        statements.append(len(queries))
    assert statements[0] == statements[1]


def test_after_a_restore_schedules_go_on_from_now_and_a_pause_stays(database):
    store(), store("cron", cron="@hourly"), store("paused")
    declared_schedules.declare({"echo": Every(HOUR)})
    overdue(9 * HOUR)
    Schedule.objects.filter(stored=False).update(next_at=ago(9 * HOUR))
    schedule_rows.pause("paused", stored=True)
    restore.after_restore(judging("dead"))
    assert (ticks.any_due(), row("paused").next_at) == (False, None)


def test_a_project_s_tests_can_tick_and_run_a_schedule(db, monkeypatch):
    declared = queueops.Task(lambda: "swept", {"name": "sweep", "every": 30, "overlap": "skip"})
    monkeypatch.setitem(registry._tasks, "sweep", declared)
    with transaction.atomic():
        store()
        assert tick("digest:7") and tick(declared) and tick(declared) is None
        assert {job.result for job in run_jobs()} == {7, "swept"}
    with pytest.raises(AssertionError, match="No schedule named nope is stored"):
        tick("nope")


def test_a_typed_task_s_arguments_are_checked_again_at_each_tick(db, monkeypatch):
    def remind(day: date): ...

    def deployed(day: int): ...

    task = queueops.Task(remind, {"name": "remind", "typed": True})
    monkeypatch.setitem(registry._tasks, "remind", task)
    queueops.schedule("remind", task.prepare(day=date(2030, 1, 2)), every=HOUR)
    assert tick("remind").kwargs == {"day": "2030-01-02"}
    monkeypatch.setitem(registry._tasks, "remind", queueops.Task(deployed, {"name": "remind", "typed": True}))
    with pytest.raises(InvalidJob, match="day"):
        tick("remind")


def test_each_tick_begins_a_trace_of_its_own(db, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": ["queueops.middleware.OpenTelemetry"]}
    for trace_id, changes in ((1, True), (2, False)):
        with use_span(NonRecordingSpan(SpanContext(trace_id, 1, False))):
            assert digest.prepare().meta and store() == changes
    assert row().meta_json is None


@pytest.mark.databases("postgresql", "mariadb")
def test_the_same_call_again_holds_up_no_tick_while_its_transaction_is_open(database):
    store()
    overdue()
    with left_open(store) as changed:
        one_round()
        assert (changed, Job.objects.count()) == (False, 1)
