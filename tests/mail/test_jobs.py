"""A mail's job among the rest of the queue: transactions, pages, pruning, backups and settings."""

import re
from email.message import MIMEPart
from email.mime.text import MIMEText
from traceback import TracebackException

import django
import pytest
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import IntegrityError, connection, transaction
from django.db.transaction import TransactionManagementError
from django.utils.log import AdminEmailHandler

import queueops
from queueops.mail import EmailBackend
from queueops.mail.failures import MailRefused
from queueops.models import Job, MailChunk
from queueops.store.upkeep import prune
from queueops.store.upkeep.backup import backup
from queueops.store.upkeep.restore import restore
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.mail.senders import ANN, LINK, TOKEN, Api, send
from tests.mail.server import HAS_MAILERS, OURS
from tests.support.databases import connected_to
from tests.support.jobs import fresh, where

pytestmark = pytest.mark.usefixtures("db")

TASK = "queueops.mail.send"


def test_a_mail_commits_or_rolls_back_with_the_callers_transaction(database, server):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        send("never@example.com")
        raise ZeroDivisionError
    assert not MailChunk.objects.exists()
    with transaction.atomic():
        send()
    assert server.seen == []
    run_jobs()
    assert server.got_it == [ANN]


def test_djangos_password_reset_works(server, settings, client, django_user_model):
    settings.ROOT_URLCONF = "tests.mail.urls"
    django_user_model.objects.create_user("ann", ANN, "old")
    client.post("/accounts/password_reset/", {"email": ANN})
    assert server.seen == []
    run_jobs(raise_errors=True)
    link = re.search(r"http://testserver(\S+)", server.accepted[0].parsed.get_content())[1]
    assert "Enter new password" in client.get(link, follow=True).text


def everything_shown(job, client):
    paths = [
        "/queue/",
        "/queue/jobs/",
        "/queue/dead/",
        "/queue/retrying/",
        "/queue/quarantine/",
        "/admin/queueops/event/",
    ]
    paths += [f"/queue/jobs/{job.id}/{page}" for page in ("", "copy/")] + [f"/admin/queueops/job/{job.id}/change/"]
    pages = [client.get(path, follow=True) for path in paths]
    assert [page.status_code for page in pages] == [200] * len(paths)
    printed = [cli("show", job.id), cli("show", job.id, "--json"), cli("jobs", "--json")]
    return "\n".join([*(page.text for page in pages), *map(str, printed)])


@pytest.mark.parametrize("code", [250, 451, 554])
def test_the_body_is_shown_nowhere_even_if_the_server_quotes_it(server, admin_client, caplog, code):
    server.answer("DATA", f"{code} We dislike <{LINK}> and 481516")
    job = send()
    run_jobs()
    shown = everything_shown(job, admin_client) + caplog.text
    assert all(text in shown for text in (ANN, "Welcome", "We dislike"))
    assert TOKEN not in shown and "481516" not in shown
    assert len(cli("jobs", "--search", "Welcome", "--json").json) == 1
    assert cli("jobs", "--search", TOKEN, "--json").json == []


def test_the_body_is_shown_nowhere_even_if_a_backends_error_quotes_it(server, configure, admin_client, monkeypatch):
    configure(server.settings("tests.mail.senders.Api"))
    monkeypatch.setattr(Api, "errors", [RuntimeError(f"Bad text: {LINK!r}")])
    job = send()
    run_jobs()
    shown = everything_shown(job, admin_client)
    assert "RuntimeError: Bad text" in shown and TOKEN not in shown


class RenderedLate(mail.EmailMessage):
    def message(self, **options):
        return mail.EmailMessage(self.subject, LINK, None, self.to).message(**options)


def with_the_link_in_a_part():
    if django.VERSION >= (6, 0):
        part = MIMEPart()
        part.set_content(LINK, cte="base64")
    else:
        part = MIMEText(LINK, "plain", "utf-8")
    message = mail.EmailMessage("Hello", "", None, [ANN])
    message.attach(part)
    return message


@pytest.mark.parametrize(
    "make, quote",
    [
        (lambda: RenderedLate("Hello", "", None, [ANN]), LINK),
        (with_the_link_in_a_part, LINK),
        (lambda: mail.EmailMessage("Hello", TOKEN.upper(), None, [ANN]), TOKEN),
    ],
    ids=["subclass", "part", "case"],
)
def test_a_quote_is_masked_wherever_the_mail_has_the_text(server, make, quote):
    server.answer("DATA", f"554 We dislike {quote} for {ANN}")
    make().send()
    [job] = run_jobs()
    assert "We dislike" in job.error and f"for {ANN}" in job.error and TOKEN not in job.error


@pytest.mark.parametrize("at, reply", [("MAIL", "550 No"), ("DATA", f"554 We dislike {LINK}")], ids=["MAIL", "DATA"])
def test_no_variable_that_an_error_tracker_would_report_holds_the_body(server, at, reply):
    server.answer(at, reply)
    send()
    with pytest.raises(MailRefused) as raised:
        run_jobs(raise_errors=True)
    frames = TracebackException.from_exception(raised.value, capture_locals=True).stack
    variables = [frame.locals for frame in frames if frame.filename != __file__]
    assert variables and TOKEN not in str(variables)


def test_the_message_goes_when_its_job_is_pruned_or_deleted(database, server):
    send()
    run_jobs()
    deleted, waiting = send(), send()
    list(prune.prune(0))
    deleted.delete()
    assert list(MailChunk.objects.values_list("job_id", flat=True)) == [waiting.id]


def test_a_backup_holds_the_message(server, tmp_path):
    job = send()
    backup(tmp_path / "backup.db")
    restore(tmp_path / "backup.db", tmp_path / "restored.db")
    with connected_to({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "restored.db")}):
        queueops.requeue(job.id)
        run_jobs()
    assert LINK in server.accepted[0].parsed.get_content()


def test_a_mail_job_cannot_be_enqueued_copied_or_mended_by_hand(server, admin_client):
    server.answer(ANN, "550 No")
    job = send()
    run_jobs()
    for page in ("copy", "mend"):
        assert f"/{page}/" not in admin_client.get(f"/queue/jobs/{job.id}/").text
        assert "cannot be enqueued, copied or mended" in admin_client.get(f"/queue/jobs/{job.id}/{page}/").text
    assert TASK not in admin_client.get("/queue/enqueue/").text
    with pytest.raises(queueops.InvalidJob, match="made only by sending a mail"):
        queueops.enqueue(TASK, {"subject": "Hello"})
    with pytest.raises(queueops.InvalidJob, match="made only by sending a mail"):
        queueops.requeue(job.id, kwargs={"subject": "Hello", "to": ["eve@example.com"]})
    assert (Job.objects.count(), where(job)) == (1, "dead error")


def test_a_job_that_has_lost_its_message_is_dead(server):
    job = send()
    MailChunk.objects.all().delete()
    run_jobs()
    assert where(job) == "dead error" and "has no message" in fresh(job).error


def test_routes_give_mail_a_queue_of_its_own(server, settings):
    settings.QUEUEOPS = {**settings.QUEUEOPS, "ROUTES": {"queueops.mail.*": "mail"}}
    assert send().queue == "mail"


def test_options_for_a_connection_are_refused():
    with pytest.raises(ImproperlyConfigured, match="cannot take host, password") as refusal:
        EmailBackend(host="other.example.com", username=None, password="hunter2")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "sender, said",
    [(OURS, "enqueue the mail again"), ("shop.Nothing", "does not import"), ("json.loads", "no mail backend")],
)
def test_a_bad_mail_backend_fails_the_check_and_each_send(closed_server, configure, sender, said):
    configure(closed_server.settings(sender))
    with pytest.raises(SystemCheckError, match=f"queueops.E006.*{said}"):
        call_command("check", "--tag", "queueops")
    with pytest.raises(ImproperlyConfigured, match=said):
        send()


@pytest.mark.skipif(not HAS_MAILERS, reason="Django 6.1 has brought MAILERS.")
def test_with_mailers_the_mail_backend_must_be_an_alias(closed_server, settings):
    settings.QUEUEOPS = {}
    with pytest.raises(ImproperlyConfigured, match=r"must be the alias of the mailer .* has 'default', 'real'"):
        send()


def break_the_transaction():
    with pytest.raises(IntegrityError), transaction.atomic(savepoint=False), connection.cursor() as cursor:
        cursor.execute("INSERT INTO queueops_mailchunk (position) VALUES (0)")


def test_a_mail_that_cannot_be_stored_raises_unless_it_may_fail_silently(database, server, caplog):
    message = mail.EmailMessage("Hello", "Text", None, [ANN])
    with transaction.atomic():
        break_the_transaction()
        assert EmailBackend(fail_silently=True).send_messages([message]) == 0
        with pytest.raises(TransactionManagementError):
            message.send()
    assert "A mail was dropped" in caplog.text and server.seen == []


def test_a_report_to_the_admins_gets_out_of_a_broken_transaction_and_is_no_job(server, settings):
    settings.ADMINS = ["root@example.com"] if django.VERSION >= (6, 0) else [("Root", "root@example.com")]
    with transaction.atomic():
        break_the_transaction()
        AdminEmailHandler().send_mail("Internal Server Error", "Traceback")
    assert (server.got_it, Job.objects.count()) == (["root@example.com"], 0)
    assert where(send("root@example.com")) == "ready"


LIST_TASKS = """
import django, sys
django.setup()
from queueops import registry
print([task.name for task in registry.all_tasks()], [name for name in sys.modules if name.startswith("queueops.mail")])
"""


def test_only_a_project_that_uses_the_backend_has_the_task(closed_server, workers):
    without = workers.python("-c", LIST_TASKS)
    using = workers.python("-c", LIST_TASKS, settings=closed_server.settings())
    assert (without.wait(), using.wait()) == (0, 0)
    assert "queueops.mail" not in without.output and TASK in using.output


def test_a_worker_sends_a_waiting_mail_although_no_setting_names_the_backend(server, workers):
    job = send()
    settings = server.settings()
    settings.pop("EMAIL_BACKEND", None)
    if HAS_MAILERS:
        settings["MAILERS"]["default"] = settings["MAILERS"]["real"]
    workers.burst(settings=settings)
    assert (where(job), server.got_it) == ("completed", [ANN])
