"""A handler that runs again from the top: it repeats nothing, and takes the way that it took before."""

import asyncio
import enum
import functools
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import pydantic
import pytest
from django.core.exceptions import ValidationError
from django.db import transaction

import queueops
from queueops.context import holding
from queueops.models import Job
from queueops.testing import run_jobs
from tests.crash.history import check_every_history
from tests.dashboard.situations import client_with, text
from tests.support.board import board
from tests.support.jobs import fresh, reaches, where
from tests.support.shop.tasks import echo
from tests.workflows.scripts import outcome_of, scripted, scripted_asynchronously
from tests.workflows.tasks import halve

pytestmark = pytest.mark.slow_on_servers


@pytest.fixture
def done():
    return []


@pytest.fixture
def effect(done):
    def once(context, name, **options):
        return context.once(name, lambda: done.append(name) or name, **options)

    return once


def go_on(job, name="go"):
    queueops.send(job.id, name, True)
    run_jobs()
    return fresh(job)


def requeued(job):
    queueops.requeue(job.id)
    run_jobs()
    return fresh(job)


# Deploys


def test_a_renamed_step_is_refused_before_any_effect_until_it_says_what_it_replaces(database, deploy, effect, done):
    def version(name, **options):
        return lambda context: [effect(context, name, **options), context.receive("go"), effect(context, "ship")]

    deploy(version("charge"))
    job = outcome_of()
    deploy(version("take payment"))
    job = go_on(job)
    assert (where(job), job.attempts, done) == ("dead error", 1, ["charge"])
    assert "Step 'take payment' is new" in job.error and "add replaces='charge'" in job.error
    page = text(client_with("view_job").get(f"/queue/jobs/{job.id}/"))
    assert "add replaces='charge'" in page.partition("Timeline")[2].partition("Traceback")[0]
    assert "Mend the task as the error says" in page and "[... cut ...]" not in page
    assert where(requeued(job)) == "dead error"
    deploy(version("take payment", replaces="charge"))
    assert (requeued(job).result, done) == (["charge", True, "ship"], ["charge", "ship"])
    assert go_on(outcome_of()).result == ["take payment", True, "ship"]


CALLS = {
    "once": lambda context, name, **options: context.once(name, lambda: name, **options),
    "checkpoint": lambda context, name, **options: context.checkpoint(name, lambda: name, **options),
    "run": lambda context, name, **options: context.run(name, echo.prepare("x"), **options),
    "gather": lambda context, name, **options: context.gather(name, [echo.prepare(name)], **options).results(),
    "receive": lambda context, name, **options: context.receive(name, **options),
    "suspend": lambda context, name, **options: context.suspend(name, 0, **options),
}


@pytest.mark.parametrize("kind", CALLS)
def test_no_kind_of_step_is_forgotten_when_it_is_renamed(sqlite, deploy, kind):
    call, results = CALLS[kind], []
    deploy(lambda context: [results.append(call(context, "old")), context.receive("go")])
    job = scripted.enqueue()
    queueops.send(job.id, "old", "sent"), run_jobs()
    jobs = Job.objects.count()
    deploy(lambda context: [call(context, "new"), context.receive("go")])
    assert "add replaces='old'" in go_on(job).error
    deploy(lambda context: [call(context, "new", replaces=("older", "old")), context.receive("go")])
    assert (requeued(job).result, Job.objects.count()) == ([results[0], True], jobs)


def test_a_step_that_is_renamed_moved_and_caught_is_refused_all_the_same(sqlite, deploy, effect, done):
    def moved(context):
        context.receive("go")
        try:
            context.run("pay", echo.prepare())
        except Exception:
            effect(context, "apologise", replaces=())

    deploy(lambda context: [effect(context, "charge"), context.receive("go")])
    job = outcome_of()
    deploy(moved)
    assert "cannot replace one of another kind" in go_on(job).error
    assert (done, Job.objects.count()) == (["charge"], 1)


def test_a_step_that_is_said_to_be_new_runs_and_does_not_excuse_a_rename_further_on(sqlite, deploy, effect, done):
    def version(name):
        return lambda context: [effect(context, "log", replaces=()), effect(context, name), context.receive("go")]

    deploy(lambda context: [effect(context, "charge"), context.receive("go")])
    careful, careless = outcome_of(), outcome_of()
    deploy(version("charge"))
    assert where(go_on(careful)) == "completed"
    deploy(version("pay"))
    assert (where(go_on(careless)), done) == ("dead error", ["charge", "charge", "log", "log"])


def test_a_removed_step_needs_saying_only_on_the_next_new_one(sqlite, deploy, effect, done):
    deploy(lambda context: [effect(context, "fax"), context.receive("go")])
    job = outcome_of()
    deploy(lambda c: [c.receive("go"), effect(c, "ship", replaces=()), c.receive("more"), effect(c, "mail")])
    assert (where(go_on(go_on(job), "more")), done) == ("completed", ["fax", "ship", "mail"])


def test_a_new_checkpoint_ahead_of_a_stored_one_is_stored_once_that_is_reached(sqlite, deploy):
    numbers = iter(range(9))
    count = functools.partial(next, numbers)
    deploy(lambda context: [context.checkpoint("a", count), context.receive("go")])
    job = outcome_of()
    deploy(lambda c: [c.checkpoint("new", count), c.checkpoint("a", count), c.receive("go"), c.receive("more")])
    assert go_on(go_on(job), "more").result == [1, 0, True, True]


def test_numbered_children_of_a_list_that_has_changed_are_not_mistaken_for_each_other(database, deploy):
    def over(numbers, **options):
        return lambda c: [
            [c.run(f"item {i}", halve.prepare(n), **options) for i, n in enumerate(numbers)],
            c.receive("go"),
        ]

    deploy(over([2]))
    job = outcome_of()
    deploy(over([4]))
    assert "its argument number had another value" in go_on(job).error
    deploy(over([4], replaces="item 0"))
    assert requeued(job).result == [[1], True]


def test_steps_inside_a_finished_step_are_not_missed(sqlite, deploy, effect, done):
    def handler(context):
        context.once("outer", lambda: effect(context, "inner"))
        context.checkpoint("around", lambda: context.run("child", echo.prepare()))
        context.receive("go")
        effect(context, "ship")

    deploy(handler)
    assert (where(go_on(outcome_of())), done) == ("completed", ["inner", "ship"])


# Errors


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


def failing(times):
    left = [times]

    def call():
        left[0] -= 1
        if left[0] >= 0:
            raise Declined(code=51)
        return "charged"

    return call


@pytest.mark.parametrize(
    "step", [lambda c, fn: c.once("card", fn, retry_on=Declined), lambda c, fn: c.checkpoint("card", fn)]
)
def test_an_error_that_was_caught_before_a_wait_is_raised_again_after_it(database, deploy, effect, done, step):
    charge = failing(1)

    def handler(context):
        try:
            paid = step(context, charge)
        except Declined as error:
            paid = [effect(context, "invoice"), error.code, str(error)]
        context.receive("go")
        return [paid, effect(context, "ship")]

    deploy(handler)
    job = go_on(outcome_of())
    assert (job.result, done) == ([["invoice", 51, "declined with 51"], "ship"], ["invoice", "ship"])


@pytest.mark.parametrize("waits", [False, True])
def test_a_step_whose_error_ends_the_attempt_after_all_is_tried_again(sqlite, deploy, effect, done, waits):
    charge = failing(1)

    def handler(context):
        try:
            paid = context.once("card", charge, retry_on=Declined)
        except Declined:
            effect(context, "warn")
            if waits:
                context.suspend("nap", 60)
            raise
        return [paid, effect(context, "ship")]

    deploy(handler)
    assert (outcome_of(scheduled=True).result, done) == (["charged", "ship"], ["warn", "ship"])


@pytest.mark.parametrize("seconds", [30 * 86400, 0])
def test_getting_past_a_wait_renews_the_attempts(database, deploy, seconds):
    months = [failing(2) for _ in range(12)]

    def handler(context):
        for month, charge in enumerate(months):
            context.once(f"charge {month}", charge, retry_on=Declined)
            context.suspend(f"month {month}", seconds)

    deploy(handler)
    assert where(outcome_of(scheduled=True)) == "completed"
    months = [failing(0), failing(3)]
    job = outcome_of(scheduled=True)
    assert (where(job), job.attempts) == ("dead error", 3)
    check_every_history()


@pytest.mark.parametrize("in_except_block", [True, False])
def test_a_step_that_the_handler_has_made_up_for_is_not_tried_again_by_a_retry(
    database, deploy, effect, done, in_except_block
):
    charge, mail = failing(1), failing(1)

    def handler(context):
        paid = None
        try:
            paid = context.once("card", charge, retry_on=Declined)
        except Declined:
            paid = effect(context, "wallet") if in_except_block else None
        paid = paid or effect(context, "wallet")
        return [paid, context.once("mail", mail, retry_on=Declined)]

    deploy(handler)
    job = outcome_of(scheduled=True)
    assert (job.result, job.attempts, done) == (["wallet", "charged"], 2, ["wallet"])
    assert "gone on from the failure of the stored step 'card'" in job.events.get(kind="failed").detail


@pytest.mark.parametrize("threads", [0, 2])
def test_a_handler_can_try_every_item_and_then_retry_those_that_failed(sqlite, deploy, effect, done, threads):
    uploads = [failing(times) for times in (1, 0, 1, 0, 0, 0)]

    def handler(context):
        def one(number):
            try:
                context.once(f"upload {number}", uploads[number], retry_on=Declined)
            except Declined as error:
                return error
            effect(context, f"notify {number}")
            return None

        with ThreadPoolExecutor(2) as pool:
            failures = list(filter(None, (pool.map if threads else map)(one, range(6))))
        if failures:
            raise RuntimeError(f"{len(failures)} failed") from failures[0]

    deploy(handler)
    job = outcome_of(scheduled=True)
    assert (where(job), job.attempts, sorted(done)) == ("completed", 2, [f"notify {n}" for n in range(6)])


class Code(enum.StrEnum):
    FRAUD = "fraud"


def raising(error):
    raise error


@pytest.mark.parametrize(
    ("fail", "read", "result"),
    [
        (lambda: open("/no/such/file"), lambda error: [error.filename, error.errno], ["/no/such/file", 2]),  # noqa: SIM115
        (lambda: raising(ValidationError("bad")), str, "['bad']"),
        (lambda: raising(ValidationError("bad")), lambda error: error.messages, None),
        (lambda: raising(Declined(code=Code.FRAUD)), lambda error: error.code is Code.FRAUD, None),
        (lambda: pydantic.TypeAdapter(int).validate_python("x"), lambda error: type(error).__name__, None),
    ],
)
def test_a_kept_error_comes_back_as_it_was_or_stops_the_job(sqlite, deploy, fail, read, result):
    def handler(context):
        try:
            context.checkpoint("try", fail)
        except Exception as error:
            found = read(error)
        context.receive("go")
        return found

    deploy(handler)
    job = go_on(outcome_of())
    assert job.result == result
    assert result or "Catch the error inside the step's function" in job.error


# Enqueues between the steps


def in_a_transaction():
    with transaction.atomic():
        echo.enqueue("mail")


ENQUEUES = [
    lambda: echo.enqueue("mail"),
    lambda: queueops.enqueue(echo.name, args=["mail"]),
    lambda: queueops.enqueue_many([echo.prepare("mail")]),
    lambda: queueops.batch([echo.prepare("mail")]),
    in_a_transaction,
]


@pytest.mark.parametrize("enqueue", ENQUEUES)
def test_an_enqueue_that_a_replay_would_repeat_is_refused(database, deploy, enqueue):
    deploy(lambda context: [enqueue() and None, [context.run(name, halve.prepare(2)) for name in "abc"]])
    job = outcome_of()
    assert (where(job), Job.objects.filter(task=echo.name).count()) == ("dead error", 1)
    assert f"StepError: The handler enqueues {echo.name} outside any step, before its wait in 'a'" in job.error


def test_an_enqueue_with_a_key_in_a_step_or_after_the_last_wait_is_made_once(sqlite, deploy):
    def handler(context):
        echo.using(key=context.key).enqueue("keyed")
        context.once("mail", lambda: echo.enqueue("in a step").id)
        context.run("a", halve.prepare(2)), context.run("b", halve.prepare(2))
        echo.enqueue("last")

    deploy(handler)
    assert where(outcome_of()) == "completed"
    assert [job.args for job in Job.objects.filter(task=echo.name).order_by("id")] == [
        ["keyed"],
        ["in a step"],
        ["last"],
    ]


def in_a_finally_block(context):
    try:
        context.run("child", halve.prepare(2))
    finally:
        echo.enqueue()


def in_a_checkpoint(context):
    context.checkpoint("both", lambda: [echo.enqueue().id, context.run("child", halve.prepare(2))])


@pytest.mark.parametrize("handler", [in_a_finally_block, in_a_checkpoint])
def test_no_enqueue_around_a_wait_is_repeated(sqlite, deploy, handler):
    deploy(handler)
    assert "outside any step" in outcome_of().error and Job.objects.filter(task=echo.name).count() <= 1


@queueops.task(takes_context=True)
def enqueue_from_a_pool(context, in_a_step):
    def enqueue():
        with ThreadPoolExecutor() as pool:
            return pool.submit(echo.enqueue, in_a_step).result().id

    context.once("mail", enqueue) if in_a_step else enqueue()
    context.run("child", halve.prepare(2))


def test_a_worker_also_refuses_a_repeated_enqueue_from_a_thread_pool(sqlite, workers):
    careful, careless = (enqueue_from_a_pool.enqueue(in_a_step) for in_a_step in (True, False))
    workers.start(tasks=[__name__])
    reaches(careful, "completed")
    assert "outside any step" in reaches(careless, "dead").error
    assert sorted(job.args for job in Job.objects.filter(task=echo.name)) == [[False], [True]]


class Parcel(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@queueops.task(typed=True)
def post(parcel: Parcel):
    return "posted"


def test_a_default_that_a_model_makes_up_does_not_make_a_child_another(sqlite, deploy):
    deploy(lambda context: context.run("post", post.prepare(Parcel())))
    assert outcome_of().result == "posted"


# Concurrent steps

DELAYS = {"slow": 0.3, "medium": 0.15, "quick": 0}


@queueops.task(takes_context=True)
async def book_the_first_quote(context, names):
    async def quote(name):
        return await context.acheckpoint(name, lambda: asyncio.sleep(DELAYS[name], name))

    quotes = [await each for each in asyncio.as_completed([asyncio.create_task(quote(name)) for name in names])]
    booked = await context.aonce("book", lambda: quotes)
    await context.asuspend("nap", 0.01)
    return [booked, quotes]


@queueops.task(takes_context=True)
def book_the_first_quote_in_threads(context, names):
    def quote(name):
        return context.checkpoint(name, lambda: time.sleep(DELAYS[name]) or name)

    with ThreadPoolExecutor(3) as pool:
        quotes = [each.result() for each in as_completed([pool.submit(quote, name) for name in names])]
    booked = context.once("book", lambda: quotes)
    context.suspend("nap", 0.01)
    return [booked, quotes]


@queueops.task(takes_context=True)
async def book_the_first_child(context, names):
    runs = [context.arun(name, echo.prepare(name)) for name in names]
    quotes = [await each for each in asyncio.as_completed(runs)]
    booked = await context.aonce("book", lambda: quotes)
    await context.asuspend("nap", 0.01)
    return [booked, quotes]


@queueops.task(takes_context=True)
async def collect_exceptions(context):
    runs = [context.arun(f"halve {number}", halve.prepare(number)) for number in (2, 3, 4)]
    results = await asyncio.gather(*runs, return_exceptions=True)
    board.note(f"went on {context.job_id}", True)
    await echo.aenqueue("mail")
    return [type(each).__name__ if isinstance(each, BaseException) else each for each in results]


def enqueue_races():
    races = [book_the_first_quote, book_the_first_quote_in_threads, book_the_first_child]
    return [task.enqueue(list(DELAYS)) for task in races], collect_exceptions.enqueue()


def check_races(races, collecting):
    for job in races:
        booked, paid = reaches(job, "completed").result
        assert booked == paid and sorted(paid) == sorted(DELAYS), job
    assert reaches(collecting, "completed").result == [1, "JobFailed", 2]
    assert board.notes(f"went on {collecting.id}") == [True]


def test_a_replay_gives_results_in_their_first_order_and_gather_gets_only_results(sqlite, board):
    jobs = enqueue_races()
    run_jobs(scheduled=True)
    check_races(*jobs)


def test_a_real_worker_agrees(database, workers, board):
    jobs = enqueue_races()
    workers.start(tasks=[__name__])
    check_races(*jobs)
    check_every_history()


def concurrently(*names, **options):
    async def handler(context):
        calls = [context.aonce(name, lambda name=name: name, **options.get(name, {})) for name in names]
        return [await asyncio.gather(*calls), await context.areceive("go")]

    return handler


def test_a_new_concurrent_step_waits_until_the_stored_ones_are_reached(sqlite, deploy):
    deploy(concurrently("a", "b"))
    job = outcome_of(scripted_asynchronously)
    deploy(concurrently("new", "a", "b"))
    assert go_on(job).result == [["new", "a", "b"], True]


@pytest.mark.parametrize(("names", "said"), [("ac", "add replaces='b'"), ("b", "whose result it first got before")])
def test_concurrent_steps_that_do_not_fit_the_record_are_refused(sqlite, deploy, monkeypatch, names, said):
    monkeypatch.setattr(holding, "PATIENCE", 0.3)
    deploy(concurrently("a", "b"))
    job = outcome_of(scripted_asynchronously)
    deploy(concurrently(*names))
    assert said in go_on(job).error and job.steps.count() == 3
    deploy(concurrently(*names, b={"replaces": ()}, c={"replaces": "b"}))
    assert where(requeued(job)) == "completed"


@pytest.mark.parametrize("cancels", [True, False])
def test_a_checkpoint_that_the_handler_did_not_wait_for_is_late_in_a_replay_too(sqlite, deploy, cancels):
    delays = [0.3]

    async def handler(context):
        quote = asyncio.create_task(context.acheckpoint("quote", lambda: asyncio.sleep(sum(delays), "express")))
        await asyncio.wait([quote], timeout=0.1)
        how = quote.result() if quote.done() else "standard"
        if cancels:
            quote.cancel()
            await asyncio.wait([quote])
        booked = await context.aonce("book", lambda: how)
        await asyncio.wait([quote])
        delays.clear()
        await context.areceive("go")
        return [booked, how]

    deploy(handler)
    assert go_on(outcome_of(scripted_asynchronously)).result == ["standard", "standard"]


def test_steps_behind_a_semaphore_may_come_in_another_order(sqlite, deploy):
    numbers = list(range(6))

    async def handler(context):
        semaphore = asyncio.Semaphore(2)

        async def send(number):
            async with semaphore:
                return await context.aonce(f"send {number}", lambda: number)

        numbers.reverse()
        return [sorted(await asyncio.gather(*map(send, numbers))), await context.areceive("go")]

    deploy(handler)
    assert go_on(outcome_of(scripted_asynchronously)).result == [list(range(6)), True]


def test_a_step_beside_one_that_fails_finishes_under_run_jobs_as_in_a_worker(sqlite, deploy):
    charge = failing(1)

    async def handler(context):
        mail = context.aonce("mail", lambda: asyncio.sleep(0.1, "sent"))
        return await asyncio.gather(mail, context.aonce("card", charge, retry_on=Declined))

    deploy(handler)
    assert outcome_of(scripted_asynchronously, scheduled=True).result == ["sent", "charged"]
