"""A project's tests send no mail unless they ask to."""

from contextlib import closing

import django
import pytest
from django.core import mail

from queueops.mail.testing import really_send
from queueops.testing import run_jobs
from tests.mail.senders import ANN, LINK, Api, send
from tests.mail.server import Server
from tests.support.jobs import where

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def server(configure):
    """The project's mail server, in a test that has not asked to use it."""
    with closing(Server()) as server:
        configure(server.settings())
        server.listen()
        yield server


def test_in_a_test_queued_mail_lands_in_the_outbox(server):
    job = send(attachments=[("a.txt", "Text", "text/plain")])
    assert mail.outbox == []
    run_jobs(raise_errors=True)
    assert (where(job), server.seen) == ("completed", [])
    [got] = mail.outbox
    assert (got.to, got.attachments) == ([ANN], [("a.txt", "Text", "text/plain")]) and LINK in got.body


def test_in_a_test_no_other_backend_is_called_either(server, configure, monkeypatch):
    configure(server.settings("tests.mail.senders.Api"))
    monkeypatch.setattr(Api, "got", [])
    send()
    run_jobs(raise_errors=True)
    assert (len(mail.outbox), Api.got) == (1, [])


def test_in_a_test_a_report_to_the_admins_lands_in_the_outbox(server, settings):
    settings.ADMINS = [ANN] if django.VERSION >= (6, 0) else [("Ann", ANN)]
    mail.mail_admins("Error", "Traceback")
    assert (len(mail.outbox), server.seen) == (1, [])


def test_a_test_really_sends_only_while_it_asks_to(server):
    with really_send():
        send()
        run_jobs()
    send()
    run_jobs()
    assert (server.got_it, len(mail.outbox)) == ([ANN], 1)


PREVIEW_AND_SEND = """
import django
django.setup()
import django.test
from django.core.mail import EmailMessage
from django.core.mail.backends import locmem
from queueops.mail import senders
locmem.EmailBackend()
senders.create().send_messages([EmailMessage("Hello", "Text", None, ["ann@example.com"])])
"""


def test_an_outbox_outside_of_a_test_swallows_no_mail(server, workers):
    assert workers.python("-c", PREVIEW_AND_SEND, settings=server.settings()).wait() == 0
    assert server.got_it == [ANN]
