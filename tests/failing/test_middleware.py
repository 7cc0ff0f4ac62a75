import uuid
from contextlib import asynccontextmanager

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

import queueops
from queueops import InvalidJob
from queueops.models import Job
from queueops.testing import assert_enqueued_once, assert_not_enqueued, run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import client_with, text
from tests.failing import handlers, library
from tests.failing.handlers import EVERY_KIND, MIDDLEWARE, tenant, wrapped
from tests.support.jobs import fresh, where
from tests.support.shop.tasks import echo


@pytest.fixture
def acme(settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
    token = tenant.set("acme")
    yield
    tenant.reset(token)


def test_meta_comes_back_as_it_was_given_and_a_key_keeps_the_first(database):
    given = {"é\0": [1e16, -0.0, None], "quote": "'%s\"\\"}
    task = echo.using(key="k", meta=given)
    expected, given["later"] = dict(given), 1
    first = task.enqueue()
    assert task.using(meta={"request_id": 1}).enqueue().id == first.id
    assert (fresh(first).meta, echo.using(meta=expected).enqueue().meta) == (expected, expected)
    assert (echo.enqueue().meta, echo.using(meta={}).enqueue().meta_json) == ({}, None)


@pytest.mark.parametrize(
    ("meta", "says"),
    [
        ([1], "must be a dict"),
        ({"id": uuid.uuid4()}, r"meta\['id'\] is of type UUID"),
        ({1: 2}, "JSON keys are strings"),
        ({"a": "x" * 8185}, "8 KiB"),
        ({"a": "é" * 2000}, "8 KiB"),
        ({"a": [["x" * 1000] * 10_000] * 10_000}, "8 KiB"),
    ],
)
def test_meta_that_cannot_be_stored_is_refused(meta, says):
    assert len(echo.using(meta={"a": "x" * 8184}).prepare().meta) == 8192
    with pytest.raises(InvalidJob, match=says):
        echo.using(meta=meta)


def test_on_enqueue_runs_on_every_way_in(db, acme):
    echo.enqueue()
    async_to_sync(echo.aenqueue)()
    queueops.enqueue("nobody.has.this")
    async_to_sync(queueops.aenqueue)("echo")
    queueops.enqueue_many([echo.prepare()])
    library.divide.enqueue(1)
    cli("enqueue", "echo")
    cli("enqueue", "echo", "--file", "-", stdin=b"{}")
    assert [job.meta for job in Job.objects.all()] == [{"tenant": "acme"}] * 8

    cli("enqueue", "wrapped", "--meta", '{"by": "hand"}')
    client_with("view_job", "add_job").post("/queue/enqueue/", {"task": "wrapped", "meta": '{"by": "hand"}'})
    queueops.enqueue(wrapped, meta={"by": "hand"})
    assert [job.meta for job in Job.objects.filter(task="wrapped")] == [{"by": "hand", "tenant": "acme"}] * 3


def test_an_error_in_on_enqueue_refuses_the_job(db, acme):
    tenant.set("banned")
    for way in (echo.enqueue, echo.prepare, lambda: queueops.enqueue("echo"), lambda: library.divide.enqueue(1)):
        with pytest.raises(PermissionError):
            way()
    says = "handlers.Tenant refused the job: PermissionError: <b>unpaid</b>"
    assert says in cli("enqueue", "echo", code=2).err
    assert says in cli("enqueue", "echo", "--file", "-", stdin=b"{}", code=2).err
    page = client_with("view_job", "add_job").post("/queue/enqueue/", {"task": "echo"})
    assert (says in text(page), "<b>unpaid" in page.text) == (True, False)
    tenant.set({"a set"})
    with pytest.raises(InvalidJob, match=r"middleware's on_enqueue, meta\['tenant'\] is of type set"):
        echo.enqueue()
    assert_not_enqueued()


# What the handler raises and what the innermost middleware does; then the job's end, and what that middleware saw.
CASES = [
    (None, None, "completed", ["leave", "completed"]),
    ("other", None, "dead error", ["ValueError", "dead", True]),
    ("other", "swallow", "dead error", ["ValueError", "dead", True]),
    ("discard", None, "cancelled discarded", ["Discard", "cancelled", False]),
    ("other", "translate", "cancelled discarded", ["ValueError", "dead", True]),
    ("uncertain", "translate", "quarantined uncertain", ["UncertainOutcome", "quarantined", True]),
    (None, "fail before", "dead error", None),
    (None, "fail after", "dead error", ["leave", "completed"]),
]


def enqueue_every_case():
    swallowing = {"does": "swallow"}
    jobs = {
        handlers.sleep_wrapped.using(meta=swallowing).enqueue(): ("dead timeout", ["Aborted", "dead", True]),
        handlers.choosy.using(meta=swallowing, max_attempts=9).enqueue("retry"): (
            "scheduled error",
            ["Retry", "scheduled", False],
        ),
        handlers.choosy_in_a_step.using(meta=swallowing).enqueue("discard"): (
            "quarantined uncertain",
            ["Discard", "quarantined", True],
        ),
    }
    for task in EVERY_KIND:
        for error, does, end, seen in CASES:
            committed = task.atomic and does == "fail after"
            job = task.using(meta={"does": does, "tenant": f"t{len(jobs)}"}).enqueue(error)
            jobs[job] = ("completed" if committed else end, seen)
    handlers.enqueue_on_commit.using(meta={"tenant": "parent"}).enqueue()
    return jobs


def check_every_case(jobs, board):
    for job, (end, seen) in jobs.items():
        assert where(job) == end, (job, job.meta, fresh(job).error)
        assert board.notes(f"seen-{job.id}") == [["enter", job.meta["tenant"]], *[seen] * bool(seen)], job
        assert fresh(job).result == (job.meta["tenant"] if end == "completed" else None)
        assert end == "completed" or len(board.notes(f"outside-{job.id}")) == 1
    assert assert_enqueued_once(echo, "child").meta == {"tenant": "parent"}


def test_around_wraps_every_kind_of_handler_and_hides_no_failure(db, acme, board):
    jobs = enqueue_every_case()
    run_jobs()
    check_every_case(jobs, board)
    assert tenant.get() == "acme"


@pytest.mark.slow_on_servers
def test_around_does_the_same_in_a_real_worker(database, acme, workers, board):
    jobs = enqueue_every_case()
    workers.burst(tasks=[handlers.__name__], MIDDLEWARE=MIDDLEWARE)
    check_every_case(jobs, board)


@pytest.mark.slow_on_servers
def test_around_holds_where_an_async_jobs_queries_run(database, workers, settings):
    middleware = [f"{handlers.__name__}.Schema"]
    settings.QUEUEOPS = {"MIDDLEWARE": middleware}
    for run in (run_jobs, lambda: workers.burst(tasks=[handlers.__name__], MIDDLEWARE=middleware)):
        tasks = [handlers.aschema, handlers.aschema, handlers.decorated_schema, handlers.schema_of_a_child]
        jobs = [task.using(meta={"schema": f"shop{n}"}).enqueue() for n, task in enumerate(tasks)]
        run()
        assert [fresh(job).result for job in jobs] == ["shop0", "shop1", "shop2", "shop3"]


class NeedsArguments:
    def __init__(self, get_response): ...


class Undecorated:
    def around(self, task, context):
        yield


class AsyncAround:
    @asynccontextmanager
    async def around(self, task, context):
        yield


class AsyncEnqueue:
    async def on_enqueue(self, task, meta): ...


class TooFew:
    def on_enqueue(self, meta): ...


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("Missing", "cannot be imported"),
        ("check_every_case", "is not a class"),
        ("NeedsArguments", "get_response"),
        ("Undecorated", "contextlib.contextmanager"),
        ("AsyncAround", "has an async around"),
        ("AsyncEnqueue", "has an async on_enqueue"),
        ("TooFew", r"on_enqueue\(task, meta\)"),
    ],
)
def test_a_bad_entry_is_named_with_its_fault(settings, name, says):
    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.{name}"]}
    with pytest.raises(ImproperlyConfigured, match=f"{name}', which .*{says}"):
        echo.prepare()


@pytest.mark.slow
def test_a_worker_refuses_to_start_on_a_bad_entry(sqlite, workers):
    job, worker = echo.enqueue(), workers.start(MIDDLEWARE=["shop.Missing"])
    assert (worker.wait() != 0, where(job)) == (True, "ready")
    assert "'shop.Missing', which cannot be imported" in worker.output
    assert "Traceback" not in worker.output
