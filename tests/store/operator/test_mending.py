"""A requeue with other arguments."""

from decimal import Decimal

import pytest

import queueops
from queueops import mending
from queueops.display.jobs.shown import ShownJob
from queueops.models import Audit, Job
from queueops.store.operator import one_job
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import lost_inside
from tests.store.puppet import Puppet
from tests.support.jobs import without_code


@queueops.task(retry_on=())
def invite(to, greeting="hello", password=None):
    if to == "nobody":
        raise queueops.PermanentError("There is nobody.")
    assert "@" in to
    return [to, greeting, password and len(password)]


@queueops.task(typed=True, retry_on=())
def refund(amount: Decimal, reason: str):
    assert amount > 0
    return f"{amount * 2} {reason}"


@queueops.task(ordered_by=lambda customer, **_: customer, max_attempts=1)
def in_line(customer):
    pass


@queueops.task(takes_context=True, retry_on=())
def fulfil(context, order, address):
    charged = context.once("charge", lambda: f"charged {order}")
    assert address
    return [charged, order, address]


def stopped(task, *args, **kwargs):
    job = task.enqueue(*args, **kwargs)
    run_jobs()
    return job


def outcome(job):
    run_jobs()
    job.refresh_from_db()
    return job.result


@pytest.mark.parametrize("to", ["ana.example.com", "nobody"])
def test_a_job_runs_with_its_new_arguments_and_the_timeline_names_them(database, to):
    job = stopped(invite, to=to, greeting="hi")

    queueops.requeue(job.id, kwargs={"to": "ana@example.com", "password": "x"}, actor="olga", note="A typo.")

    assert outcome(job) == ["ana@example.com", "hello", 1]
    said = "Its arguments were mended: to changed, greeting removed, password added. A typo."
    assert job.events.get(kind="requeued").note == Audit.objects.get().note == said


def test_the_part_that_is_not_given_stays(db):
    job = stopped(invite, "ana", greeting="hi")

    queueops.requeue(job.id, args=["ana@example.com"])

    assert outcome(job) == ["ana@example.com", "hi", None]


def test_a_typed_task_takes_its_own_types_and_refuses_others(db):
    job = stopped(refund, Decimal(-1), reason="late")

    with pytest.raises(queueops.InvalidJob, match="amount"):
        queueops.requeue(job.id, args=["much"])
    queueops.requeue(job.id, args=[Decimal("1.25")])

    assert outcome(job) == "2.50 late"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"kwargs": {"too": "a@b"}}, "unexpected keyword argument 'too'"),
        ({"kwargs": {"to": {1}}}, "set"),
        ({"kwargs": {"to": "@" * 2**20}}, "1 MiB"),
        ({"args": "a@b"}, "args must be a list"),
        ({"kwargs": ["a@b"]}, "kwargs must be a dict"),
    ],
)
def test_arguments_that_an_enqueue_would_refuse_change_nothing(db, given, said):
    job = stopped(invite, to="ana")

    with pytest.raises(queueops.InvalidJob, match=said):
        queueops.requeue(job.id, **given)

    assert Job.objects.values_list("state", "payload").get() == ("dead", job.payload)


def test_a_job_whose_task_is_not_here_cannot_be_mended(db):
    job = without_code("gone").using(max_attempts=1).enqueue(value=1)
    Puppet().work("error")

    with pytest.raises(queueops.InvalidJob, match="does not have the task gone"):
        queueops.requeue(job.id, kwargs={"value": 2})


def test_a_job_that_may_have_had_its_effect_keeps_the_arguments_that_tell(database):
    job_id = lost_inside("charge", kwargs={"value": 1}).job_id

    with pytest.raises(queueops.InvalidTransition, match="is quarantined as uncertain"):
        queueops.requeue(job_id, kwargs={"value": 2}, happened=False)

    assert Job.objects.get().kwargs == {"value": 1}


def test_a_mend_does_not_undo_one_that_came_in_between(database):
    job = stopped(invite, "ana", greeting="hi")
    first = mending.mend_of(job, ["ana@example.com"], None)
    queueops.requeue(job.id, kwargs={"greeting": "hey"})
    run_jobs()

    with pytest.raises(queueops.InvalidTransition, match="changed meanwhile"):
        one_job.requeue(job.id, mend=first)


def test_the_key_still_belongs_to_the_first_request(database):
    keyed = invite.using(key="invite-7")
    job = stopped(keyed, to="ana")
    queueops.requeue(job.id, kwargs={"to": "ana@example.com"})

    assert keyed.enqueue(to="ana").id == job.id
    with pytest.raises(queueops.IdempotencyConflict):
        keyed.enqueue(to="ana@example.com")


def test_finished_steps_are_not_repeated(database):
    job = stopped(fulfil, 7, "")

    queueops.requeue(job.id, args=[8, "High Street"])

    assert outcome(job) == ["charged 7", 8, "High Street"]


def test_a_job_frees_its_old_line_and_waits_in_its_new_one(database):
    mistaken, behind = in_line.enqueue("acme"), in_line.enqueue("acme")
    worker = Puppet()
    worker.work("error")
    in_line.enqueue("apex")
    running = worker.claim_one()

    queueops.requeue(mistaken.id, args=["apex"])

    assert worker.claim_ids() == [behind.id]
    worker.settle(running)
    assert worker.claim_ids() == [mistaken.id]


def test_an_old_secret_stays_masked_where_the_job_quotes_it(db):
    job = stopped(invite.using(key="for hunter2-old"), to="ana", password="hunter2-old")

    job = queueops.requeue(job.id, kwargs={"to": "ana@example.com", "password": "hunter2-new"})

    assert ShownJob(job).key == "for ••••••"


def test_the_command_puts_a_secret_back_and_says_what_changed(db):
    job = stopped(invite, to="ana", password="hunter2")

    done = cli("requeue", job.id, "--kwargs", '{"to": "ana@example.com", "password": "••••••"}')

    assert "Its arguments were mended: to changed." in done.err
    assert outcome(job) == ["ana@example.com", "hello", len("hunter2")]


def test_the_command_mends_one_job_only(db):
    stopped(invite, to="ana")

    assert "exactly one id" in cli("requeue", "--dead", "--args", "[]", code=2).err
    assert Job.objects.get().state == "dead"


def test_an_old_secret_that_nothing_quotes_is_gone_even_from_the_note(db):
    job = stopped(invite, to="ana", password="hunter2-old")

    given = {"to": "ana@example.com", "password": "hunter2-new"}
    queueops.requeue(job.id, kwargs=given, note="From hunter2-old to hunter2-new")

    assert "hunter2-old" not in str([*Job.objects.values(), *job.events.values()])
    assert Audit.objects.get().note.endswith("From •••••• to ••••••")


def test_a_mask_is_never_stored_in_a_secrets_place(db):
    job = stopped(invite, to="ana", password="hunter2")

    with pytest.raises(queueops.InvalidJob, match="how a secret is shown"):
        queueops.requeue(job.id, kwargs={"to": "ana@example.com", "password": "••••••"})


@pytest.mark.parametrize("given", ["null", '{"password": "hunter2"'])
def test_the_command_refuses_what_is_no_arguments_without_repeating_it(db, given):
    job = stopped(invite, to="ana")

    assert "hunter2" not in cli("requeue", job.id, "--kwargs", given, code=2).err
