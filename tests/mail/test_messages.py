"""What arrives is what Django would have sent, and what cannot be sent is refused in the caller."""

import random
import re
from datetime import UTC, datetime
from decimal import Decimal
from email.charset import QP, Charset
from email.message import MIMEPart
from email.mime.application import MIMEApplication
from email.mime.image import MIMEImage

import django
import pytest
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail, send_mass_mail
from django.utils.translation import gettext_lazy

from queueops import InvalidJob
from queueops.mail import senders
from queueops.models import Job, MailChunk
from queueops.testing import run_jobs
from tests.mail.senders import ANN, BOB, LINK, Api, send
from tests.support.jobs import where

pytestmark = pytest.mark.usefixtures("db")

IMAGE = bytes(range(256)) * 3
FIXED = {"Date": "Fri, 09 Nov 2001 01:08:47 -0000", "Message-ID": "<1@example.com>"}


def inline_image():
    if django.VERSION >= (6, 0):
        part = MIMEPart()
        part.set_content(IMAGE, maintype="image", subtype="png", disposition="inline", cid="<logo>", filename="ö.png")
        return part
    part = MIMEImage(IMAGE, "png")
    part["Content-ID"] = "<logo>"
    part.add_header("Content-Disposition", "inline", filename=f"{'a long name ' * 9}ö.png")
    return part


def rich(kind=EmailMultiAlternatives):
    message = kind(
        "Grüße, " * 20 + "Zoë",
        f"Hällo\n.\n.dot\nFrom here\n{LINK}",
        "Büro <shop@example.com>",
        ["Zoë Åberg <zoe@exämple.com>"],
        cc=['"Doe, Jo" <jo@example.com>'],
        bcc=["hidden@example.com"],
        reply_to=["help@example.com"],
        headers={**FIXED, "X-Lazy": gettext_lazy("Yes")},
    )
    message.attach_alternative(f'<img src="cid:logo">{"é" * 2000}', "text/html")
    message.attach(inline_image())
    message.attach("größe.bin", IMAGE, "application/octet-stream")
    message.attach("notes.txt", "ünï\r\ncode")
    message.attach("forward.eml", EmailMessage("Inner", "ß", ANN, [BOB], headers=FIXED), "message/rfc822")
    return message


def latin_html():
    message = EmailMessage(
        gettext_lazy("Yes"), "<p>café</p>", None, [ANN], headers={**FIXED, "From": BOB, "To": "x@y.z"}
    )
    message.content_subtype = "html"
    message.encoding = "iso-8859-1"
    return message


class Signed(EmailMultiAlternatives):
    tags = ["signed"]

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._key = object()

    def message(self, **options):
        mime = super().message(**options)
        mime["X-Signature"] = "abc"
        return mime

    def recipients(self):
        return [*super().recipients(), "archive@example.com"]


def with_a_ready_made_part():
    part = MIMEApplication(IMAGE)
    part["Content-Disposition"] = f'attachment; filename="{"größe " * 20}.pdf"'
    message = EmailMessage("Hello", "Text", None, [ANN], headers=FIXED)
    message.attach(part)
    return message


def quoted_printable():
    message = EmailMessage("Hello", "café", None, [ANN], headers=FIXED)
    message.encoding = Charset("utf-8")
    message.encoding.body_encoding = QP
    return message


def signed_by_a_wrapper():
    message = EmailMessage("Hello", "Text", None, [ANN], headers=FIXED)
    unsigned = message.message

    def signed(**options):
        mime = unsigned(**options)
        mime["X-Signature"] = "abc"
        return mime

    message.message = signed
    return message


def with_a_pair_for_an_address():
    return EmailMessage("Hello", "Text", None, [ANN], bcc=[("Bob, Jr.", BOB)], headers=FIXED)


def with_odd_attributes():
    message = EmailMessage("Hello", "Text", None, [ANN], headers=FIXED)
    message.reply_to = None
    message.context = {(2030, 1): "January"}
    return message


def signed():
    return rich(Signed)


MAILS = [rich, latin_html, signed, signed_by_a_wrapper, with_a_ready_made_part, with_odd_attributes]
if django.VERSION < (6, 0):
    MAILS += [quoted_printable, with_a_pair_for_an_address]


def comparable(mail):
    return mail._replace(data=re.sub(rb"={15}\d+==", b"BOUNDARY", mail.data))


@pytest.mark.filterwarnings("ignore:.*MIMEBase")
@pytest.mark.parametrize("make", MAILS)
def test_a_mail_arrives_byte_for_byte_as_django_would_have_sent_it(server, make):
    senders.create().send_messages([make()])
    make().send()
    assert len(server.accepted) == 1
    run_jobs(raise_errors=True)
    direct, queued = server.accepted
    assert comparable(queued) == comparable(direct)
    assert b"hidden@" not in queued.data


class Welcome(EmailMultiAlternatives):
    def __init__(self):
        super().__init__("Welcome", "Text", None, [ANN])


class Archived(Welcome):
    def recipients(self):
        return [*super().recipients(), "archive@example.com"]


@pytest.mark.parametrize("kind, also", [(Welcome, []), (Archived, ["archive@example.com"])])
def test_a_backend_can_redirect_the_mail_of_a_subclass(server, configure, kind, also):
    configure(server.settings("tests.mail.senders.RedirectingSmtp"))
    kind().send()
    run_jobs(raise_errors=True)
    assert server.got_it == ["staging@example.com", *also]
    assert server.accepted[0].parsed["To"] == "staging@example.com"


def test_whom_a_subclass_leaves_out_gets_no_mail(server):
    class NotForBob(EmailMessage):
        def recipients(self):
            return [each for each in super().recipients() if each != BOB]

    NotForBob("Hello", "Text", None, [ANN, BOB]).send()
    run_jobs(raise_errors=True)
    assert server.got_it == [ANN]


@pytest.mark.skipif(django.VERSION < (6, 0), reason="Django 6.0 has brought prep_address.")
def test_an_smtp_backend_that_prepares_addresses_in_its_own_way_is_obeyed(server, configure):
    configure(server.settings("tests.mail.senders.ReaddressingSmtp"))
    send()
    run_jobs(raise_errors=True)
    assert server.got_it == ["ann@staging.example.com"]


def test_the_job_names_the_message_id_that_the_servers_log_has(server):
    job = send()
    run_jobs()
    assert job.kwargs["message_id"] == server.accepted[0].parsed["Message-ID"].strip()


def test_the_date_and_the_message_id_are_the_same_in_every_attempt(server, time_machine):
    server.answer("DATA", "451 Later")
    time_machine.move_to(datetime(2020, 2, 3, tzinfo=UTC))
    send()
    time_machine.move_to(datetime(2021, 2, 3, tzinfo=UTC))
    run_jobs(scheduled=True)
    first, second = server.seen
    assert first == second
    assert first.parsed["Date"].datetime.year == 2020


@pytest.mark.slow
def test_a_mail_of_20_mb_arrives_intact(database, server):
    content = random.Random(1).randbytes(20 * 2**20)
    job = send(attachments=[("scan.pdf", content, "application/pdf")])
    run_jobs(raise_errors=True)
    [attachment] = server.accepted[0].parsed.iter_attachments()
    is_intact = attachment.get_content() == content
    assert is_intact and len(job.payload) < 400


def test_a_mail_over_25_mb_is_refused_at_once(server):
    with pytest.raises(InvalidJob, match=r"too large: it has 25,000,\d+ bytes .* limit is 25 MB"):
        send(attachments=[("a.bin", bytes(12_500_000), "application/zip")] * 2)
    assert not Job.objects.exists()


@pytest.mark.parametrize(
    "subject, to", [("Two\nlines", ANN), ("Hello", "ann@example.com\nBcc: eve@example.com"), ("Hello", "a@b@c <")]
)
def test_a_mail_that_cannot_be_built_is_refused_in_the_caller_with_those_beside_it(server, subject, to):
    with pytest.raises(ValueError):
        send_mass_mail([("Fine", "Text", None, [BOB]), (subject, "Text", None, [to])])
    assert not (Job.objects.exists() or MailChunk.objects.exists())


def test_a_bad_bcc_is_refused_in_the_caller(server):
    with pytest.raises(ValueError, match="Invalid address"):
        send(bcc=["one@example.com, two@example.com"])


def test_each_message_is_a_job_and_one_for_nobody_is_none(server):
    assert send_mass_mail([("A", "a", None, [ANN]), ("B", "b", None, []), ("C", "c", None, [BOB])]) == 2
    assert send_mail("D", "d", None, []) == 0
    assert [(job.kwargs["subject"], job.kwargs["to"]) for job in run_jobs()] == [("A", [ANN]), ("C", [BOB])]


@pytest.fixture
def api(closed_server, configure, monkeypatch):
    configure(closed_server.settings("tests.mail.senders.Api"))
    monkeypatch.setattr(Api, "got", [])
    return Api.got


def test_the_backend_of_an_api_gets_the_attributes_as_they_were_set(api):
    message = rich()
    message.send_at = datetime(2030, 1, 2, tzinfo=UTC)
    message.merge_data = {ANN: {"total": Decimal("1.10"), 7: [None, True, b"\xff"]}}
    message.extra_headers = {}
    message.send()
    run_jobs(raise_errors=True)
    [got] = api
    for name in ("subject", "body", "to", "cc", "bcc", "alternatives", "extra_headers", "send_at", "merge_data"):
        assert getattr(got, name) == getattr(message, name)
    assert got.attachments[1:3] == message.attachments[1:3]
    assert (got.attachments[0]["Content-ID"], got.attachments[0].get_payload(decode=True)) == ("<logo>", IMAGE)


def test_any_backend_gets_the_mime_and_the_attributes_of_a_subclass(api):
    rich(Signed).send()
    run_jobs(raise_errors=True)
    [got] = api
    assert b"\r\nX-Signature: abc\r\n" in got.message().as_bytes(linesep="\r\n")
    assert (got.tags, got.recipients()[-1]) == (["signed"], "archive@example.com")


@pytest.mark.parametrize("djangos", ["smtp", "console"])
def test_an_attribute_that_cannot_be_stored_is_refused_unless_django_sends_the_mail(server, configure, djangos):
    configure(server.settings(f"django.core.mail.backends.{djangos}.EmailBackend"))
    message = rich()
    message.context = {"user": object()}
    message.send()
    assert [where(job) for job in run_jobs()] == ["completed"]
    configure(server.settings("tests.mail.senders.Api"))
    with pytest.raises(InvalidJob, match="attribute 'context' holds a value of type object"):
        message.send()
