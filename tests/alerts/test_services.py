"""Real Apprise, against recorders for the services that people are called through."""

import json
import logging
import os
from datetime import timedelta

import apprise
import django
import pytest
from django.core import mail
from django.utils.log import AdminEmailHandler

import queueops
from queueops import problems
from queueops.conf import config
from queueops.delivery import sender
from queueops.models import Alert, Cause, Job, Worker
from queueops.problems import messages
from queueops.queries.snapshot import Snapshot
from queueops.store import audit, db
from queueops.store.operator import acknowledgements
from queueops.store.upkeep import alerts
from queueops.worker.chores import alerting
from tests.alerts import services
from tests.cli.command import cli
from tests.dashboard.situations import ended, failed, failure, settle
from tests.store.puppet import Puppet, ago

TASKS = [f"shop.{'billing_' * 28}.charge{number}" for number in range(8)]


class OnCall:
    def __init__(self, service):
        self.service, self.clock = service, 0

    def wait(self, *seconds):
        """Look at each of these further moments, and send what is due. Returns what has newly paged."""
        before = len(self.service.pages)
        Worker.objects.all().delete()
        for step in seconds:
            self.clock += step
            alerting.look(Snapshot(db.now() + timedelta(seconds=self.clock)))
        Alert.objects.update(try_at=ago(1))
        channel = config().alerts[0]
        while alert := alerts.claim(channel):
            alerts.settle(alert, sender.send(channel.url, *messages.as_sent(alert, db.now()), seconds=5))
        return self.service.pages[before:]


@pytest.fixture
def on_call(sqlite, settings, monkeypatch):
    def set_up(kind):
        service = kind()
        service.install(monkeypatch.setattr)
        settings.QUEUEOPS = {"ALERTS": [service.url], "DASHBOARD_URL": "https://shop.example/queue/"}
        return OnCall(service)

    for name in ("socket_connect_timeout", "socket_read_timeout"):  # The sender sets them for its whole process.
        monkeypatch.setattr(apprise.URLBase, name, getattr(apprise.URLBase, name))
    monkeypatch.setattr(logging.getLogger("apprise"), "handlers", [])
    return set_up


@pytest.mark.parametrize("kind", services.PAGERS)
def test_of_eight_problems_each_pages_once_and_resolves_only_itself(on_call, kind):
    person = on_call(kind)
    dead = {task: failed(task=task)[0] for task in TASKS}
    assert len(person.wait(0, 5, 60)) == 8
    for task, job_id in list(dead.items()):
        queueops.cancel(dead.pop(task))
        assert (person.wait(1, 11), Alert.objects.count()) == ([], 0), job_id
        assert sorted(task for task in TASKS for text in person.service.open.values() if task in text) == sorted(dead)
    assert person.service.open == {}


@pytest.mark.parametrize("kind", [services.Slack, services.Mail])
def test_in_chat_and_mail_they_are_one_message_that_fits_and_names_them_all(on_call, kind):
    person = on_call(kind)
    dead = {task: failed(task=task)[0] for task in TASKS}
    [opened] = person.wait(0, 5, 60)
    assert [opened.count(task) for task in TASKS] == [1] * 8
    for task, job_id in dead.items():
        queueops.cancel(job_id)
        [cleared] = person.wait(1, 11)
        assert "Cleared" in cleared and [each for each in TASKS if each in cleared] == [task]


def test_a_cause_clears_when_its_last_dead_letter_goes_however_old_that_is(on_call):
    person = on_call(services.PagerDuty)
    first, second = failed(2)
    person.wait(0, 5)
    queueops.cancel(first)
    assert (person.wait(7200, 20, 1000), len(person.service.open)) == ([], 1)
    queueops.cancel(second)
    assert (person.wait(1, 11), person.service.open) == ([], {})


def test_an_old_cause_that_strikes_again_pages_again(on_call):
    person = on_call(services.PagerDuty)
    failed()
    person.wait(0, 5)
    Job.objects.update(changed_at=ago(7200))
    person.wait(1)
    failed()
    assert (len(person.wait(1, 5)), len(person.service.open)) == (1, 1)


def test_an_acknowledged_cause_is_told_again_for_another_message_and_not_for_the_same(on_call):
    person = on_call(services.Mail)
    failed(2, OSError("No order 17"))
    person.wait(-60, 5)
    [problem] = problems.urgent(Snapshot())
    acknowledgements.acknowledge(problem.key, "it", seconds=3600, actor="olga", note="", parts=problem.parts)
    for job in Job.objects.all():  # They are requeued too soon, and die again.
        queueops.requeue(job.id)
    worker = Puppet()
    settle(worker, [failure(claim, OSError("No order 17")) for claim in worker.claim()])
    failed(3, OSError("No order 18"))
    assert person.wait(5, 5) == []
    others = failed(15, OSError("Disk full"))
    [told] = person.wait(5)
    assert "More: " in told and "20 dead letters with 2 different messages" in told

    alerting.end_acknowledgements(Snapshot())
    for job_id in others:
        queueops.cancel(job_id)
    assert problems.acknowledgements(problems.urgent(Snapshot()), db.now()) == {}


def test_a_failure_that_returns_counts_from_its_return(on_call):
    person = on_call(services.Mail)
    [first] = failed()
    Cause.objects.update(first_seen=ago(1800))
    person.wait(0, 5)
    queueops.cancel(first)
    person.wait(1, 11)
    again = Job.objects.get(id=failed()[0])
    [told] = person.wait(1, 5)
    assert f"Since {again.changed_at:%Y-%m-%d %H:%M:%S}" in told


def test_a_channel_that_comes_back_is_not_told_that_it_is_away(on_call):
    person = on_call(services.Slack)
    person.service.status = 503
    ended("permanent")
    person.wait(0, 5)
    person.wait(1, 70)
    assert "failing_channel" in [problem.kind for problem in problems.find(Snapshot())]
    Alert.objects.update(at=ago(600))
    person.service.status = None
    [late] = person.wait(1) + person.wait(1, 400)
    assert "in quarantine" in late and "Delayed: this was written at" in late


def test_an_incident_is_not_resolved_ahead_of_its_refused_opening(on_call):
    person = on_call(services.PagerDuty)
    person.service.status = 403
    [job_id] = failed()
    person.wait(0, 5)
    queueops.cancel(job_id)
    person.wait(1, 11)
    assert list(Alert.objects.order_by("id").values_list("tries", flat=True)) == [2, 0]
    person.service.status = None
    assert (len(person.wait(1)), person.service.open) == (1, {})


def test_a_later_death_pages_again_and_none_is_left_open(on_call):
    person = on_call(services.PagerDuty)
    for _ in range(2):
        audit.record_now("recovery", "worker_lost", "w", "gone", at=db.now() + timedelta(seconds=person.clock))
        assert len(person.wait(1, 5)) == 1
        assert (person.wait(1000), person.service.open) == ([], {})


def test_a_problem_that_a_pause_hides_is_resolved_only_once_it_is_over(on_call):
    person = on_call(services.PagerDuty)
    job = queueops.enqueue("echo")
    person.wait(0, 60)
    queueops.pause("default")
    assert (person.wait(1, 400), len(person.service.open)) == ([], 1)
    queueops.cancel(job.id)
    queueops.resume("default")
    assert (person.wait(1, 400), person.service.open) == ([], {})


RECORDING = """
import json, os
from tests.alerts.services import Service

class Recorder(Service):
    def handle(self, address, body, params):
        with open(os.environ["RECORD"], "a") as record:
            print(json.dumps([address.path, body]), file=record)
        return 202

Recorder().install(setattr)
"""


@pytest.mark.slow
def test_the_test_opens_a_real_incident_and_resolves_it(settings, monkeypatch, tmp_path, request):
    (tmp_path / "sitecustomize.py").write_text(RECORDING)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(request.config.rootpath)]))
    monkeypatch.setenv("RECORD", str(tmp_path / "record"))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")  # Should the recorder fail, nothing leaves the machine.
    settings.QUEUEOPS = {"ALERTS": [services.Opsgenie.url]}
    assert cli("alerts", "--test").out == "ok    channel 1 (opsgenie)\n"
    (_, opened), (closed, _) = map(json.loads, (tmp_path / "record").read_text().splitlines())
    assert closed == f"/v2/alerts/{opened['alias']}/close"


def test_djangos_error_mail_hides_the_channels(settings, rf):
    settings.QUEUEOPS = {"ALERTS": ["slack://T0KEN"]}
    settings.ADMINS = [("ops", "ops@shop.example")] if django.VERSION < (6,) else ["ops@shop.example"]
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    record = logging.makeLogRecord({"levelname": "ERROR", "msg": "Boom", "request": rf.get("/")})
    AdminEmailHandler(include_html=True).emit(record)
    [sent] = mail.outbox
    assert "ALERTS" in sent.body and "T0KEN" not in sent.body + sent.alternatives[0].content
    assert config().alerts[0].url == "slack://T0KEN"
