"""Where each answer of the server leads, and that nobody gets a mail twice."""

import smtplib
from itertools import pairwise

import pytest

import queueops
from queueops.mail import senders
from queueops.models import Job
from queueops.testing import run_jobs
from tests.mail.senders import ANN, BOB, CY, Api, send
from tests.mail.server import HANG_UP, NEVER_ANSWER
from tests.support.jobs import fresh, reaches, where
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("db")


def test_an_outage_is_retried_until_the_server_is_back(database, closed_server):
    job = send()
    run_jobs()
    assert where(job) == "scheduled error" and "ConnectionRefusedError" in fresh(job).error
    closed_server.listen()
    run_jobs(scheduled=True)
    assert (where(job), closed_server.got_it) == ("completed", [ANN])


@pytest.mark.parametrize("at", ["MAIL", ANN, "DATA"])
def test_a_4xx_is_retried(server, at):
    server.answer(at, "451 Try later", "421 Going down")
    job = send()
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts, server.got_it) == ("completed", 3, [ANN])


@pytest.mark.parametrize("at", ["MAIL", ANN, "DATA"])
def test_a_5xx_is_dead_at_once_and_a_requeue_sends_the_mail(database, server, at):
    server.answer(at, "550 Not here")
    job = send()
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts) == ("dead error", 1) and "550 Not here" in fresh(job).error
    queueops.requeue(job.id)
    run_jobs()
    assert (where(job), server.got_it) == ("completed", [ANN])


@pytest.mark.parametrize("at", ["MAIL", ANN])
def test_a_connection_that_is_lost_before_the_mail_has_been_handed_over_is_retried(server, at):
    server.answer(at, HANG_UP)
    job = send()
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("completed", [ANN])


def test_a_connection_that_is_lost_during_the_upload_is_retried(server, monkeypatch):
    async def hang_up_after_the_go_ahead(self, arg):
        await self.push("354 Go ahead")
        self.transport.abort()

    job = send(attachments=[("a.bin", bytes(5_000_000), "application/zip")])
    monkeypatch.setattr("aiosmtpd.smtp.SMTP.smtp_DATA", hang_up_after_the_go_ahead)
    run_jobs()
    assert where(job) == "scheduled error"


def test_a_garbled_answer_to_quit_changes_nothing(server, monkeypatch):
    async def answer_at_length(self, arg):
        await self.push("221 " + "x" * 10_000)

    monkeypatch.setattr("aiosmtpd.smtp.SMTP.smtp_QUIT", answer_at_length)
    job = send()
    run_jobs()
    assert where(job) == "completed"


@pytest.mark.parametrize("answer", [HANG_UP, NEVER_ANSWER, "250 " + "x" * 10_000], ids=["cut", "silent", "garbled"])
def test_a_mail_that_was_handed_over_without_an_answer_is_quarantined(server, answer, monkeypatch):
    monkeypatch.setattr(senders, "SMTP_TIMEOUT", 2)
    server.answer("DATA", answer)
    job = send()
    run_jobs(scheduled=True)
    assert (where(job), len(server.seen)) == ("quarantined uncertain", 1)


def test_the_projects_own_timeout_is_kept(closed_server, configure):
    assert senders.create().timeout == 120
    configure(closed_server.settings(timeout=7))
    assert senders.create().timeout == 7


def test_a_refused_recipient_is_named_and_the_others_get_the_mail_once(database, server, admin_client):
    server.answer(BOB, "550 No such user")
    job = send(ANN, BOB, bcc=[CY])
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("dead error", [ANN, CY])
    page = admin_client.get(f"/queue/jobs/{job.id}/").text
    assert f"Not sent to {BOB} (550 No such user). Every other recipient has got it" in page
    queueops.requeue(job.id)
    run_jobs()
    assert (where(job), server.got_it) == ("completed", [ANN, CY, BOB])


def test_a_4xx_for_one_recipient_is_retried_for_that_one_only(server):
    server.answer(BOB, "450 Greylisted", "450 Greylisted")
    server.answer(CY, *["550 No such user"] * 3)
    job = send(ANN, BOB, CY)
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("dead error", [ANN, BOB])
    assert f"Not sent to {CY} (550" in fresh(job).error
    assert server.accepted[0].data == server.accepted[1].data


def test_a_round_that_fails_as_a_whole_leaves_nobody_out(server):
    server.answer(BOB, "450 Greylisted")
    server.answer(ANN, "250 OK", "450 Busy")
    server.answer("DATA", "451 Later", "250 OK", "451 Later")
    job = send(ANN, BOB)
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("completed", [BOB, ANN])


@pytest.mark.parametrize("happened, then", [(True, [BOB]), (False, [ANN, BOB])])
def test_whoever_was_left_out_of_a_send_that_was_cut_off_still_gets_the_mail(server, happened, then):
    server.answer(BOB, "450 Greylisted")
    server.answer("DATA", HANG_UP)
    job = send(ANN, BOB)
    run_jobs()
    queueops.requeue(job.id, happened=happened)
    run_jobs()
    assert (where(job), server.got_it) == ("completed", then)


def test_another_backend_does_not_repeat_a_mail_that_some_have_got(server, configure):
    server.answer(BOB, "450 Greylisted")
    job = send(ANN, BOB)
    run_jobs()
    configure(server.settings("tests.mail.senders.RedirectingSmtp"))
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("dead error", [ANN])


def test_a_subclass_of_the_smtp_backend_sends_in_its_own_way(server, configure):
    configure(server.settings("tests.mail.senders.RedirectingSmtp"))
    server.answer("DATA", "451 Later")
    job = send()
    run_jobs(scheduled=True)
    assert (where(job), server.got_it) == ("completed", ["staging@example.com"])


def with_status(code):
    error = RuntimeError("The provider has answered.")
    error.status_code = code
    return error


def chain(*errors):
    for later, earlier in pairwise(errors):
        later.__context__ = earlier
    return errors[0]


@pytest.mark.parametrize(
    "error, state",
    [
        (chain(OSError("wrapped"), ConnectionRefusedError()), "scheduled"),
        (chain(OSError("the second host"), TimeoutError(), ConnectionRefusedError()), "quarantined"),
        (with_status(429), "scheduled"),
        (with_status(400), "dead"),
        (with_status(504), "quarantined"),
        (smtplib.SMTPRecipientsRefused({ANN: (550, b"No")}), "dead"),
        (type("AnymailUnsupportedFeature", (ValueError,), {})(), "dead"),
        (KeyError("id"), "quarantined"),
    ],
)
def test_another_backends_error_quarantines_unless_it_proves_that_nothing_was_sent(
    closed_server, configure, monkeypatch, error, state
):
    configure(closed_server.settings("tests.mail.senders.Api"))
    monkeypatch.setattr(Api, "errors", [error])
    send()
    assert [job.state for job in run_jobs()] == [state]


@pytest.mark.parametrize("sender, said", [("Declining", "has sent nothing"), ("HandingBack", "enqueued for ever")])
def test_a_backend_that_does_not_send_makes_a_dead_letter(closed_server, configure, sender, said):
    configure(closed_server.settings(f"tests.mail.senders.{sender}"))
    send()
    run_jobs(limit=3)
    job = Job.objects.get()
    assert job.state == "dead" and said in job.error


@pytest.mark.slow_on_servers
def test_a_worker_that_is_killed_in_the_middle_of_a_send_leaves_the_mail_in_quarantine(database, server, workers):
    server.answer("DATA", NEVER_ANSWER)
    job = send()
    worker = workers.start(settings=server.settings())
    wait_until(lambda: server.seen)
    worker.kill()
    workers.start(settings=server.settings())
    reaches(job, "quarantined", reason="uncertain")
    queueops.requeue(job.id, happened=True)
    reaches(job, "completed")
    assert len(server.seen) == 1


@pytest.mark.slow
def test_a_worker_that_is_killed_before_the_mail_has_been_handed_over_is_replaced(server, workers):
    server.answer(BOB, NEVER_ANSWER)
    job = send(ANN, BOB)
    worker = workers.start(settings=server.settings())
    wait_until(lambda: not server.has_answers_for(BOB))
    worker.kill()
    workers.start(settings=server.settings())
    reaches(job, "completed")
    assert server.got_it == [ANN, BOB]


@pytest.mark.slow
def test_a_real_worker_takes_as_many_rounds_as_the_recipients_need(database, server, workers, settings):
    server.answer(BOB, "450 Greylisted", "450 Greylisted")
    server.answer(CY, *["450 Greylisted"] * 4)
    server.answer("DATA", "451 Later")
    settings.QUEUEOPS = {**settings.QUEUEOPS, "BACKOFF_BASE": 0.01}
    job = send(ANN, BOB, CY)
    workers.start(settings=server.settings() | {"QUEUEOPS": settings.QUEUEOPS})
    reaches(job, "completed")
    assert server.got_it == [ANN, BOB, CY]
