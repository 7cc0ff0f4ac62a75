"""The open problems on the overview and in `status`, and their acknowledgement."""

import html
import re

import pytest

import queueops
from queueops import health
from queueops.models import Acknowledgement, Audit, Cause, Event, Job, Worker
from queueops.problems import failures as failure_problems
from tests.cli.command import cli
from tests.dashboard.situations import busy_shop, ended, enqueue_many, failed, field, settle, text
from tests.store.puppet import Puppet, ago, make_due, recover, report

pytestmark = pytest.mark.slow_on_servers


def titles():
    return [problem["title"] for problem in cli("status", "--json").json["problems"]]


def acknowledge(client, key, minutes=60, note="", **more):
    data = {"problem": key, "minutes": minutes, "note": note, **more}
    return text(client.post("/queue/problems/acknowledge/", data, follow=True))


def test_status_and_the_overview_list_the_same_problems_and_each_link_leads_to_a_page(database, viewer):
    busy_shop()
    failed(20, task="a/b c")
    recover("dead")
    queueops.enqueue("echo", queue_name="alpha")
    shown = re.findall(r'class="row-title cover wrap" href="([^"]*)">([^<]*)<', viewer.get("/queue/").text)
    assert [title for _, title in shown] == titles()
    assert len(shown) > 6
    printed = cli("status").out
    for link, title in shown:
        path, _, anchor = html.unescape(link).partition("#")
        page = viewer.get(path)
        assert (page.status_code, title in printed) == (200, True)
        assert not anchor or f'id="{anchor}"' in page.text


def test_the_workers_page_names_an_unserved_queue_and_the_command_for_it(viewer):
    queueops.enqueue("echo", queue_name="alpha")
    page = text(viewer.get("/queue/workers/"))
    assert "No live worker serves alpha 1 job waiting" in page
    assert "runworker --queues alpha" in page
    Puppet()
    assert "alpha" not in text(viewer.get("/queue/workers/"))


def test_jobs_that_have_retried_for_an_hour_are_a_problem_for_as_long_as_it_lasts(database, monkeypatch):
    ids = failed(3, max_attempts=9)
    Cause.objects.update(first_seen=ago(86400))
    Job.objects.update(enqueued_at=ago(86400))
    assert titles() == []  # They were enqueued long ago, but have only begun to fail.
    Event.objects.update(at=ago(3700))
    make_due(Job(id=ids[0]))
    Puppet().work("error")
    Cause.objects.update(first_seen=ago(86400))
    assert titles() == ["3 jobs retrying for over an hour"]
    monkeypatch.setattr(failure_problems, "_MOST_TRACED", 2)
    assert titles() == ["2+ jobs retrying for over an hour"]


def test_a_requeued_job_has_not_been_retrying_since_its_earlier_failures(sqlite):
    [job_id] = failed(1, max_attempts=1)
    Event.objects.update(at=ago(86400))
    Job.objects.update(enqueued_at=ago(86400), max_attempts=9)
    queueops.requeue(job_id)
    assert Puppet().work("error") == "scheduled"
    Cause.objects.update(first_seen=ago(86400))
    assert titles() == []


def test_a_failure_rate_is_high_from_a_quarter_of_the_attempts_and_twenty_failures(database):
    failed(19)
    assert "High failure rate in echo" not in titles()
    failed(1)
    assert "High failure rate in echo" in titles()
    enqueue_many(61)
    worker = Puppet()
    settle(worker, [report(claim) for claim in worker.claim(61)])
    assert "High failure rate in echo" not in titles()


def test_a_cause_is_a_problem_when_it_is_new_and_when_it_returns(database):
    failed(2, KeyError("a"))
    assert titles() == ["New failure: KeyError in echo"]
    Cause.objects.update(first_seen=ago(7200))
    Job.objects.update(changed_at=ago(7200))
    failed(1, OSError("b"))
    assert titles() == ["New failure: OSError in echo", "3 dead letters in all"]
    failed(1, KeyError("a"))
    assert titles() == ["Failing again: KeyError in echo", "New failure: OSError in echo"]


def test_a_worker_is_late_once_two_of_its_own_heartbeats_are_missing(viewer):
    Puppet()
    Worker.objects.update(heartbeat_every=60, heartbeat_at=ago(70))
    assert titles() == []
    Worker.objects.update(heartbeat_at=ago(125))
    assert titles() == ["Worker ann is late"]
    assert "It has missed two heartbeats" in text(viewer.get("/queue/workers/"))
    assert not health.check()[0].ok
    assert health.check(health.Thresholds(host="elsewhere"))[0].ok


def test_health_and_the_overview_agree_on_how_long_is_too_long(sqlite, settings):
    Puppet()
    enqueue_many(1)
    Job.objects.update(changed_at=ago(200))
    for most, too_long in ((100, True), (400, False), (None, False)):
        settings.QUEUEOPS = {"MAX_WAIT": most}
        cli("health", code=int(too_long))
        assert (bool(titles()), all(each.ok for each in health.check())) == (too_long, not too_long)
    cli("health", "--max-wait", "100", code=1)


def test_an_acknowledgement_is_shown_and_on_record_until_it_ends(database, operator, viewer):
    ended("permanent")
    key = field(operator.get("/queue/"), "problem")
    assert "Acknowledge" not in text(viewer.get("/queue/"))
    assert viewer.post("/queue/problems/acknowledge/", {"problem": key, "minutes": 60}).status_code == 403
    assert "Acknowledged “1 job in quarantine” for 1 h." in acknowledge(operator, key, note="<b>asked</b> the bank")
    assert "Nothing changed. Acknowledged by olga" in acknowledge(operator, key, note="again")
    page = viewer.get("/queue/")
    assert "Open, and acknowledged 1 job in quarantine" in text(page)
    assert ": <b>asked</b> the bank" in text(page)
    assert "<title>Overview" in page.text
    assert cli("status", "--json").json["problems"][0]["acknowledged"]["actor"] == "olga"
    assert list(Audit.objects.values_list("actor", "action", "target", "note")) == [
        ("olga", "acknowledge", "“1 job in quarantine” for 1 h", "<b>asked</b> the bank")
    ]
    Acknowledgement.objects.update(until=ago(1))
    assert "<title>(1) Overview" in viewer.get("/queue/").text


def test_an_acknowledgement_can_be_withdrawn_and_does_not_cover_the_next_incident(operator):
    job = ended("permanent")
    key = field(operator.get("/queue/"), "problem")
    acknowledge(operator, key)
    assert "needs attention again" in acknowledge(operator, key, 0)
    assert "was not acknowledged" in acknowledge(operator, key, 0)
    acknowledge(operator, key)
    queueops.cancel(job.id)
    assert "no longer open" in acknowledge(operator, key)
    ended("permanent")
    assert "Needs attention" in text(operator.get("/queue/"))
    assert "Acknowledged “1 job" in acknowledge(operator, key)


def test_an_acknowledgement_does_not_cover_what_its_form_did_not_show(operator):
    def form():
        page = operator.get("/queue/")
        return {"key": field(page, "problem"), "seen": field(page, "seen")}

    ended("permanent")
    stale = form()
    ended("permanent")
    assert "has grown since this form was shown, and is now “2 jobs in quarantine”" in acknowledge(operator, **stale)
    assert "Acknowledged “2 jobs in quarantine”" in acknowledge(operator, **form())


def test_a_problem_that_has_not_grown_can_be_acknowledged_whatever_its_kind(database, operator):
    busy_shop()
    failed(20)
    recover("dead")
    queueops.enqueue("echo", queue_name="alpha")
    forms = re.findall(r'name="problem" value="(\w+)"><input [^>]*value="(\d+)"', operator.get("/queue/").text)
    assert len(forms) > 6
    for key, seen in forms:
        assert "Acknowledged “" in acknowledge(operator, key, seen=seen)


def test_among_many_causes_each_listed_problem_can_be_acknowledged_and_makes_room(operator):
    for n in range(10):
        failed(2, type(f"Large{n}", (Exception,), {})())
    failed(1, type("Small", (Exception,), {})())
    page = operator.get("/queue/")
    assert "New failure: Small" not in text(page)
    for key in re.findall(r'id="problem-(\w+)"', page.text):
        assert "Acknowledged “" in acknowledge(operator, key)
    assert "Needs attention New failure: Small" in text(operator.get("/queue/"))
