import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction

import queueops
from queueops.models import Event, Job, Key
from tests.store.puppet import Puppet, at_once
from tests.support.databases import connected_to
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo, fail, record

keyed = echo.using(key="order:42")


def test_the_same_key_and_request_give_back_the_one_job_in_any_state(database):
    job = keyed.using(run_after=3600).enqueue({"a": 1, "b": [{"x": 1, "y": 2}]})

    def again():
        return keyed.using(run_after=5).enqueue({"b": [{"y": 2, "x": 1}], "a": 1})

    assert (again().id, again().run_after) == (job.id, job.run_after)
    worker = Puppet()
    queueops.run_now(job.id)
    claim = worker.claim_one()
    assert (again().id, again().state) == (job.id, "running")
    worker.settle(claim, result="paid")
    assert (again().id, again().result) == (job.id, "paid")
    assert (Job.objects.count(), kinds(job).count("enqueued")) == (1, 1)


def test_the_same_key_with_another_request_is_a_conflict_that_says_what_differs(database):
    job = keyed.enqueue(1)
    others = [(keyed, value, "payload") for value in (1.0, True, "1")]
    others += [(record.using(key="order:42"), 1, "task differs"), (keyed.using(max_attempts=2), 1, "attempt limit")]
    for task, value, difference in others:
        with pytest.raises(queueops.IdempotencyConflict, match=f"job {job.id}.*{difference}"):
            task.enqueue(value)
    assert Job.objects.count() == 1


def test_keys_and_queue_names_compare_exactly(database):
    names = ["abc", "ABC", "ábc", "abc ", "😀", "😁"]
    jobs = [echo.using(key=name, queue_name=name).enqueue() for name in names]
    assert [fresh(job).key for job in jobs] == names
    assert Puppet(queues=["abc"]).claim_ids() == [jobs[0].id]


def test_a_payload_and_a_result_come_back_unchanged(database):
    deep = 0
    for _ in range(60):
        deep = [deep]
    value = ["\0", "\ud800", "😀 %s ?", 1e16, -0.0, 2**80, 1.0, True, {"b": 1, "a": 2}, deep, "x" * 900_000]
    job = echo.enqueue(value=value)
    Puppet().work(result=value)
    assert repr(fresh(job).kwargs["value"]) == repr(fresh(job).result) == repr(value)


def test_the_job_that_enqueue_returns_is_the_one_stored(database):
    for job in (echo.using(priority=-3, run_after=timedelta(hours=1)).enqueue(value=[1, 2]), keyed.enqueue()):
        assert [getattr(job, field.attname) for field in Job._meta.fields] == list(
            Job.objects.values_list().get(id=job.id)
        )


def test_bad_values_timing_and_options_create_no_job(database):
    bad = [
        ({"kwargs": {"value": [float("nan")]}}, r"kwargs\['value'\]\[0\]"),
        ({"kwargs": '{"value": 1}'}, "dict of keyword arguments"),
        ({"run_after": -1}, "run_after"),
        ({"run_after": float("nan")}, "run_after"),
        ({"run_after": "tomorrow"}, "run_after"),
        ({"run_after": datetime(2030, 1, 1)}, "naive"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"priority": 101}, "-100 to 100"),
        ({"key": ""}, "non-empty"),
        ({"key": "k" * 256}, "255"),
        ({"key": "a\0"}, "NUL"),
        ({"queue_name": "q" * 101}, "100"),
        ({"task": "t" * 256}, "255"),
    ]
    for options, message in bad:
        with pytest.raises(queueops.InvalidJob, match=message):
            queueops.enqueue(**{"task": "echo", **options})
    assert not Job.objects.exists()


def test_an_enqueue_commits_or_rolls_back_with_the_callers_transaction(database):
    def enqueue_three_ways():
        return [echo.enqueue().id, keyed.enqueue().id, *queueops.enqueue_many([echo.prepare()])]

    with transaction.atomic():
        enqueue_three_ways()
        assert at_once(Job.objects.count) == [0]
        transaction.set_rollback(True)
    assert [model.objects.count() for model in (Job, Event, Key)] == [0, 0, 0]
    with transaction.atomic():
        ids = enqueue_three_ways()
    assert Puppet().claim_ids() == ids


def test_a_refusal_leaves_the_callers_transaction_usable(database):
    keyed.enqueue(1)
    with transaction.atomic():
        with pytest.raises(queueops.IdempotencyConflict):
            keyed.enqueue(2)
        with pytest.raises(queueops.InvalidJob):
            echo.enqueue({2})
        Entry.objects.create(text="still works")
    assert (Entry.objects.count(), Job.objects.count()) == (1, 1)


def test_many_connections_enqueuing_one_key_at_once_make_one_job(database):
    for key in "abc":
        enqueue = echo.using(key=key).enqueue
        jobs = at_once(enqueue, enqueue, transaction.atomic(enqueue), transaction.atomic(enqueue))
        assert jobs == [Job.objects.get(key=key)] * 4
    assert Event.objects.count() == 3


@pytest.mark.databases("mariadb")
def test_a_key_taken_after_a_repeatable_read_began_is_still_found(database):
    with connected_to({**database.settings, "OPTIONS": {"isolation_level": "repeatable read"}}), transaction.atomic():
        assert not Job.objects.exists()
        (first,) = at_once(keyed.enqueue)
        assert keyed.enqueue().id == first.id
    assert Job.objects.count() == 1


def test_enqueue_many_returns_ids_in_order_and_honours_keys(database):
    old = keyed.enqueue()
    twice = echo.using(key="twice").prepare()
    ids = queueops.enqueue_many([twice, keyed.prepare(), *(echo.prepare(n) for n in range(2100)), twice])
    payloads = dict(Job.objects.values_list("id", "payload"))
    assert [payloads[job_id] for job_id in ids[2:-1]] == [f"[[{n}],{{}}]" for n in range(2100)]
    assert (ids[0], ids[1]) == (ids[-1], old.id)
    assert sorted(Event.objects.values_list("job_id", flat=True)) == sorted(payloads)


def test_each_job_of_a_mixed_batch_keeps_its_own_options(database):
    due = datetime(2100, 1, 1, tzinfo=UTC)
    tasks = [echo, echo, echo.using(priority=5), echo, echo.using(run_after=due), echo.using(queue_name="mail"), echo]
    ids = queueops.enqueue_many(task.prepare(f'"\\{n}') for n, task in enumerate(tasks))
    jobs = [Job.objects.get(id=job_id) for job_id in ids]
    assert [job.args for job in jobs] == [[f'"\\{n}'] for n in range(7)]
    assert [(job.priority, job.queue) for job in jobs] == [(task.priority, task.queue_name) for task in tasks]
    assert [(n, job.run_after) for n, job in enumerate(jobs) if job.state == "scheduled"] == [(4, due)]


def test_enqueue_many_is_all_or_nothing(database):
    keyed.enqueue(1)
    for last, error in ((keyed.prepare(2), queueops.IdempotencyConflict), ("echo", queueops.InvalidJob)):
        with pytest.raises(error):
            queueops.enqueue_many([*[echo.prepare()] * 2001, last])
    assert Job.objects.count() == 1


def test_enqueue_by_name_uses_the_declared_options(sqlite):
    assert queueops.enqueue(fail.name).max_attempts == 1
    assert queueops.enqueue("not.deployed.yet").max_attempts == 10


def test_aenqueue_stores_a_job(sqlite):
    async def enqueue():
        jobs = [await echo.aenqueue(1), await queueops.aenqueue("echo", args=[2])]
        await sync_to_async(connections.close_all)()
        return jobs

    assert [fresh(job).args for job in asyncio.run(enqueue())] == [[1], [2]]


def test_due_times_mean_the_same_without_use_tz(database, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    connection.close()
    past = echo.using(run_after=datetime.now() - timedelta(minutes=1)).enqueue()
    future = echo.using(run_after=datetime.now(UTC) + timedelta(minutes=1)).enqueue()
    assert (Puppet().claim_ids(), where(future)) == ([past.id], "scheduled")
    assert timedelta(0) < fresh(future).run_after - datetime.now() <= timedelta(minutes=1)


def test_an_actor_may_be_a_user_or_nobody(sqlite, admin_user):
    job = queueops.enqueue(echo.name, actor=admin_user, note=None)
    assert list(job.events.values_list("actor", "note")) == [(str(admin_user), "")]


def test_a_job_dated_in_the_past_has_waited_only_since_its_enqueue(sqlite):
    echo.using(run_after=datetime(2000, 1, 1, tzinfo=UTC)).enqueue(1)
    assert Puppet().claim_one().waited < 3600


def test_calling_a_task_says_what_to_do_instead():
    with pytest.raises(TypeError, match=r"use \.enqueue\(\)"):
        echo(1)
