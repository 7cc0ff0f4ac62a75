"""Which two requests are one job: spelling and meta, under a key, a unique value or a schedule's name."""

import functools

import pytest

import queueops
from queueops.declare import Task
from queueops.models import Job, StoredSchedule
from queueops.testing import assert_enqueued_once, run_jobs, tick
from tests.support.shop.tasks import echo

current = {"tenant": None, "agent": None}


class Tenant:
    incidental = ("user_agent",)

    def on_enqueue(self, task, meta):
        meta["tenant"] = current["tenant"]
        meta["user_agent"] = current["agent"]


class Misdeclared:
    incidental = "user_agent"


@pytest.fixture
def as_tenant(settings, monkeypatch):
    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.Tenant", "queueops.middleware.Locale"]}

    def switch(tenant, agent=None):
        monkeypatch.setitem(current, "tenant", tenant)
        monkeypatch.setitem(current, "agent", agent)

    return switch


def rebuild(context, shop_id, full=False):
    return context.meta.get("tenant")


UNIQUE = [
    queueops.task(name="rebuild.unique", takes_context=True, unique=True)(rebuild),
    queueops.task(name="rebuild.unique_by", takes_context=True, unique_by=lambda shop_id: shop_id)(rebuild),
    queueops.task(name="rebuild.debounced", takes_context=True, debounce=3600)(rebuild),
]


@queueops.task
def invoice(order_id, currency="EUR", *, copies=1):
    pass


def with_connection(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func("connection", *args, **kwargs)

    return wrapper


@queueops.task(unique=True, ordered_by=lambda first, second=2: first)
@with_connection
def supplied(connection, first=1, second=2):
    return [first, second]


@queueops.task
def apologise(job_id):
    kwargs = Job.objects.get(id=job_id).kwargs
    return [kwargs["order_id"], kwargs.get("kind"), kwargs.get("absent"), "order_id" in kwargs]


@queueops.task(on_failure=apologise, max_attempts=1)
def export(order_id, kind="pdf"):
    raise RuntimeError


@pytest.mark.parametrize("task", UNIQUE, ids=lambda task: task.name)
def test_the_unique_jobs_of_two_tenants_stay_apart(database, as_tenant, task):
    ids = []
    for tenant, agent in [("acme", "a"), ("bolt", "b"), ("acme", "c"), ("bolt", "d"), (None, "e")]:
        as_tenant(tenant, agent)
        ids.append(task.using(meta={"request_id": agent, "language": f"d{agent}"}).enqueue(7).id)
    assert ids[:2] == ids[2:4]
    assert [job.result for job in run_jobs(scheduled=True)] == ["acme", "bolt", None]


def test_a_key_of_another_tenant_is_a_conflict_that_names_the_meta_and_both_remedies(database, as_tenant):
    keyed = invoice.using(key="invoice:42")
    as_tenant("acme", "phone")
    first = keyed.using(meta={"correlation_id": 1}).enqueue(42)
    as_tenant("acme", "laptop")
    assert keyed.using(meta={"correlation_id": 2, "timezone": "Asia/Tokyo"}).enqueue(42).id == first.id
    as_tenant("bolt")
    with pytest.raises(queueops.IdempotencyConflict) as conflict:
        keyed.enqueue(42)
    said = str(conflict.value)
    assert "meta['tenant'] differs" in said and "Put the tenant into the key" in said and "incidental" not in said
    assert "acme" not in said and "bolt" not in said
    as_tenant("acme")
    with pytest.raises(queueops.IdempotencyConflict, match=r"put it into the key.*incidental = \('region',\)"):
        keyed.using(meta={"region": "eu"}).enqueue(42)


def test_one_call_cannot_give_a_key_to_two_tenants(sqlite):
    requests = [echo.using(key="k", meta={"tenant": name}).prepare() for name in ("acme", "bolt")]
    with pytest.raises(queueops.IdempotencyConflict, match="tenant"):
        queueops.enqueue_many(requests)


def test_a_tenant_cannot_take_over_the_stored_schedule_of_another(database, as_tenant):
    as_tenant("acme", "phone")
    queueops.schedule("nightly", invoice.prepare(42), every=60)
    as_tenant("acme", "laptop")
    assert not queueops.schedule("nightly", invoice.prepare(order_id=42, copies=1), every=60)
    as_tenant("bolt")
    with pytest.raises(queueops.IdempotencyConflict, match=r"meta\['tenant'\].*Put the tenant into the name"):
        queueops.schedule("nightly", invoice.prepare(42), every=60)
    assert "acme" in StoredSchedule.objects.get().meta_json


def test_the_ticks_of_two_tenants_schedules_are_not_merged(sqlite, as_tenant):
    for tenant in ("acme", "bolt"):
        as_tenant(tenant)
        queueops.schedule(tenant, UNIQUE[0].prepare(7), every=60)
    as_tenant(None)
    tick("acme"), tick("bolt")
    assert [job.result for job in run_jobs()] == ["acme", "bolt"]


def test_incidental_must_be_a_tuple_of_names(sqlite, settings):
    from django.core.exceptions import ImproperlyConfigured

    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.Misdeclared"]}
    with pytest.raises(ImproperlyConfigured, match="incidental"):
        echo.enqueue()


SPELLINGS = [
    ((42,), {}),
    ((), {"order_id": 42}),
    ((42, "EUR"), {}),
    ((42,), {"copies": 1}),
    ((), {"copies": 1, "currency": "EUR", "order_id": 42}),
]


def test_every_spelling_of_a_call_is_the_same_request_under_a_key(database):
    for number, (first_args, first_kwargs) in enumerate(SPELLINGS):
        keyed = invoice.using(key=f"invoice:{number}")
        first = keyed.enqueue(*first_args, **first_kwargs)
        assert set(queueops.enqueue_many(keyed.prepare(*args, **kwargs) for args, kwargs in SPELLINGS)) == {first.id}
        for other in ({"currency": "USD"}, {"copies": True}, {"copies": 1.0}):
            with pytest.raises(queueops.IdempotencyConflict, match="payload"):
                keyed.enqueue(42, **other)


def test_a_key_that_was_taken_without_the_tasks_code_matches_another_spelling(sqlite):
    first = Task(None, {"name": invoice.name}).using(key="k").enqueue(42, "EUR")
    assert invoice.using(key="k").enqueue(order_id=42).id == first.id


def test_every_spelling_of_a_call_is_one_unique_value(database):
    task = UNIQUE[0]
    assert task.enqueue(7).id == task.enqueue(shop_id=7).id == task.enqueue(7, False).id != task.enqueue(7, 0).id


@pytest.mark.parametrize(
    ("by", "value"),
    [
        (lambda order_id: order_id, "42"),
        (lambda order: order, "42"),
        (lambda currency, **_: currency, "EUR"),
        (lambda order, money: money, "EUR"),
        (lambda *, copies: copies, "1"),
        (lambda *args: args, "(42, 'EUR')"),
        (lambda **kwargs: kwargs, "{'order_id': 42, 'currency': 'EUR', 'copies': 1}"),
        (lambda *args, **kwargs: (args[0], kwargs.get("order_id")), "(42, 42)"),
        (lambda *args, **kwargs: (lambda order_id, *_, **__: order_id)(*args, **kwargs), "42"),
    ],
)
def test_a_by_function_gives_one_answer_for_every_spelling(by, value):
    options = {"ordered_by": by, "rate": "1/s", "rate_by": by, "max_running": 1, "max_running_by": by}
    task = Task(invoice.func, {"name": "by", **options})
    for args, kwargs in SPELLINGS:
        request = task.prepare(*args, **kwargs)
        assert (request.flow.line, request.flow.rate.value, request.limit.key) == (f"by:{value}", value, f"by:{value}")


def test_a_decorator_that_supplies_an_argument_has_no_call_refused_or_mistaken_for_another(sqlite):
    jobs = [supplied.enqueue(5), supplied.enqueue(5, 1), supplied.enqueue(first=5, second=3)]
    assert {job.flow.line for job in jobs} == {f"{supplied.name}:5"}
    assert [job.result for job in run_jobs()] == [[5, 2], [5, 1], [5, 3]]
    assert assert_enqueued_once(supplied, first=5, second=3) == jobs[2]


def test_a_failure_hook_finds_an_argument_by_name_however_it_was_passed(database):
    job = export.enqueue(42)
    assert run_jobs()[-1].result == [42, "pdf", None, True]
    assert (job.args, job.kwargs) == ([42], {})
