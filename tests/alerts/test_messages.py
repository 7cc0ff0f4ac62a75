"""What a worker's looks put into the outbox, and how it is worked off. Nothing is sent here."""

from datetime import timedelta

import pytest

import queueops
from queueops import problems
from queueops.conf import config
from queueops.models import Acknowledgement, Alert, Job, Watch, Worker
from queueops.problems import failures as failure_problems
from queueops.queries.snapshot import Snapshot
from queueops.rules.alerts import Message
from queueops.store import db
from queueops.store.operator import acknowledgements
from queueops.store.upkeep import alerts, restore
from queueops.worker.chores import alerting
from tests.alerts.webhook import SECRET
from tests.cli.command import cli
from tests.dashboard.flowing import stalled
from tests.dashboard.situations import ended, failed
from tests.store.puppet import Puppet, ago, at_once, judging
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def channel(settings):
    settings.QUEUEOPS = {"ALERTS": [f"unsent://{SECRET}"], "DASHBOARD_URL": "https://shop.example/queue/"}
    return config().alerts[0]


def look(*seconds_ahead):
    """The titles of all the messages so far."""
    for seconds in seconds_ahead:
        alerting.look(Snapshot(db.now() + timedelta(seconds=seconds)))
    return [alert.title.removeprefix("queueops: ") for alert in Alert.objects.order_by("id")]


def test_without_channels_a_worker_only_watches_acknowledgements(settings):
    assert len(alerting.chores()) == 3
    settings.QUEUEOPS = {}
    assert [each.steps for each in alerting.chores()] == [alerting._watch_acknowledged]


@pytest.mark.slow_on_servers
def test_of_racing_workers_one_makes_the_message_and_one_sends_it(database, channel):
    ended("permanent")
    assert all(isinstance(each, list) for each in at_once(*[lambda: look(0)] * 4))
    assert all(isinstance(each, list) for each in at_once(*[lambda: look(5)] * 4))
    assert look() == ["1 job in quarantine"]
    assert sorted(type(each).__name__ for each in at_once(*[lambda: alerts.claim(channel)] * 4)) == [
        "Alert",
        *["NoneType"] * 3,
    ]


def test_a_look_that_was_overtaken_changes_nothing(sqlite):
    ended("permanent")
    look(-20, -10)
    before = Watch.objects.get().problems
    alerts.record_look(ago(15), {}, lambda news, channel: [Message("stale", "")], config().alerts)
    assert (Watch.objects.get().problems, look()) == (before, ["1 job in quarantine"])


def test_an_outage_that_stalls_many_lines_is_one_message_which_names_a_head_and_no_value(sqlite):
    heads, _ = stalled(210)
    assert look(0, 5, 30) == ["200+ lines are stalled, and 1 more"]  # The other is the cause of the deaths.
    body = Alert.objects.get().body
    assert f"1 job waits behind job {heads[0]} of flowing.hook, which is dead." in body
    assert "https://shop.example/queue/held/" in body
    assert "c0" not in body.partition("?group=")[0]


def test_a_message_has_no_error_text_or_url_and_names_cannot_pose_as_markup(sqlite):
    failed(2, ValueError("no card 4242-4242"), task="@everyone <!here> [pay](https://evil.example) www.evil.test/x")
    Worker.objects.update(broken=True, start_error="bad password hunter2")
    look(0, 5)
    [stored] = Alert.objects.values()
    everything = f"{stored} {Watch.objects.get().problems}"
    assert [secret for secret in ("4242-4242", "hunter2", SECRET) if secret in everything] == []
    assert [
        mark for mark in ("@", "<", "[", "://evil", "www.", "test/x") if mark in stored["title"] + stored["body"]
    ] == []
    for said in ("is broken", "New failure: ValueError", "2 dead letters", "https://shop.example/queue/dead/?group=g"):
        assert said in stored["body"]


def test_retries_pauses_and_late_workers_call_nobody(sqlite):
    failed(1, max_attempts=5)
    queueops.pause("mail")
    Worker.objects.update(heartbeat_every=5, heartbeat_at=ago(20))
    assert len(problems.find(Snapshot())) == 3
    assert look(0, 5, 100) == []


def test_an_acknowledged_problem_is_told_again_when_the_time_is_up(sqlite):
    ended("permanent")
    Worker.objects.all().delete()
    look(0, 5)
    [problem] = problems.urgent(Snapshot())
    acknowledgements.acknowledge(problem.key, "it", seconds=3600, actor="olga", note="")
    assert look(10, 3000) == ["1 job in quarantine"]
    assert look(3700, 3710) == ["1 job in quarantine", "Still open: 1 job in quarantine"]


def test_a_second_quarantined_job_is_told_after_a_while(sqlite):
    Job.objects.filter(id=ended("permanent").id).update(changed_at=ago(5))
    look(0, 5)
    ended("permanent")
    Worker.objects.all().delete()
    assert look(10, 700, 1400) == ["1 job in quarantine", "More: 2 jobs in quarantine"]


@pytest.mark.slow_on_servers
def test_a_failed_message_is_retried_before_later_ones_and_its_channel_is_a_problem(database, channel):
    alerts.record_look(ago(0), {}, lambda news, channel: [Message("first", ""), Message("second", "")], [channel])
    alerts.settle(alerts.claim(channel), "the service answered with status 503")
    assert alerts.claim(channel) is None
    [problem] = cli("status", "--json").json["problems"]
    assert problem["title"] == "Alerts do not reach channel 1 (unsent)"
    assert problem["detail"].startswith("2 messages waiting. The last try failed: the service answered with status 503")

    Alert.objects.update(try_at=ago(3600))  # as if no worker had the channel any more
    assert problems.find(Snapshot()) == []
    again = alerts.claim(channel)
    alerts.settle(again, "")
    assert (again.title, alerts.claim(channel).title, problems.find(Snapshot())) == ("first", "second", [])

    Alert.objects.update(at=ago(25 * 3600))
    assert look(1) == []


def test_a_look_that_breaks_is_logged_and_does_not_stop_the_worker(sqlite, monkeypatch, caplog):
    monkeypatch.setattr(problems, "urgent", lambda snapshot: 1 / 0)
    list(alerting.chores()[1].steps())
    assert "Could not look for problems" in caplog.text


def test_after_a_restore_its_quarantine_is_news(sqlite):
    ended("permanent")
    look(0, 5)
    Puppet()
    queueops.enqueue("echo")
    restore.after_restore(judging("dead"))
    assert look(10, 15) == ["2 jobs in quarantine"]


@pytest.mark.parametrize("empty_looks", [(), (10,), (10, 25)])
def test_a_job_that_enters_an_empty_quarantine_is_told_at_once_every_time(sqlite, empty_looks):
    for number, start in enumerate((-300, -240, -180), 1):
        job = ended("permanent")
        Worker.objects.all().delete()
        assert look(start, start + 3).count("1 job in quarantine") == number
        queueops.cancel(job.id)
        look(*(start + seconds for seconds in empty_looks))


def acknowledge_all():
    for problem in problems.find(Snapshot()):
        acknowledgements.acknowledge(problem.key, "it", seconds=7 * 86400, actor="olga", note="")


def acknowledged():
    return [bool(each["acknowledged"]) for each in cli("status", "--json").json["problems"]]


def test_a_job_that_nobody_acknowledged_resurfaces(sqlite):
    ended("permanent")
    acknowledge_all()
    assert (look(-20, -15), acknowledged()) == ([], [True])
    Acknowledgement.objects.all().delete()
    look(-12)
    acknowledge_all()
    look(-10)
    ended("permanent")
    assert (look(-5), acknowledged()) == (["1 job in quarantine", "More: 2 jobs in quarantine"], [False])


def test_cleared_ends_the_acknowledgement(sqlite):
    job = queueops.enqueue("echo")
    look(0, 60)
    acknowledge_all()
    queueops.cancel(job.id)
    assert look(70, 370)[-1] == "Cleared: No live worker serves default"
    assert not Acknowledgement.objects.exists()


def test_an_unserved_queue_with_only_later_jobs_is_not_acknowledged(sqlite):
    job = queueops.enqueue("echo")
    acknowledge_all()
    wait_until(lambda: db.now() > Acknowledgement.objects.get().at)  # SQLite's clock has whole milliseconds.
    queueops.enqueue("echo")
    assert acknowledged() == [True]
    queueops.cancel(job.id)
    assert acknowledged() == [False]


@pytest.mark.slow_on_servers
def test_without_channels_an_acknowledgement_ends_once_its_problem_has_stayed_away(database, settings):
    settings.QUEUEOPS = {}
    [job_id] = failed(1)
    Worker.objects.all().delete()
    waiting = queueops.enqueue("echo")
    acknowledge_all()
    list(alerting.chores()[0].steps())
    Job.objects.filter(id=job_id).update(changed_at=ago(7200))
    queueops.cancel(waiting.id)
    for seconds, left in ((0, 2), (60, 1), (360, 0)):
        alerting.end_acknowledgements(Snapshot(db.now() + timedelta(seconds=seconds)))
        assert Acknowledgement.objects.count() == left


@pytest.mark.slow_on_servers
def test_later_messages_pass_those_that_the_service_refuses(database, channel):
    alerts.record_look(
        ago(0), {}, lambda news, channel: [Message(title, "") for title in ("long", "longer", "short")], [channel]
    )
    for _ in range(2):
        alerts.settle(alerts.claim(channel), "the service answered with status 413")
    assert (alerts.claim(channel).title, alerts.claim(channel)) == ("short", None)
    assert [each.kind for each in problems.find(Snapshot())] == ["failing_channel"]


def test_no_message_passes_another_while_the_service_is_broken(sqlite, channel):
    alerts.record_look(ago(0), {}, lambda news, channel: [Message("opened", ""), Message("Cleared", "")], [channel])
    alerts.settle(alerts.claim(channel), "the service answered with status 500")
    assert alerts.claim(channel) is None


@pytest.mark.parametrize("then", [lambda: Worker.objects.all().delete(), lambda: queueops.pause("default")])
def test_a_long_wait_that_turns_into_another_problem_has_not_cleared(sqlite, then):
    Puppet()
    queueops.enqueue("echo")
    Job.objects.update(changed_at=ago(86400))
    assert look(-500, -440) == ["Jobs wait too long in default"]
    then()
    assert [title for title in look(-430, -360, -100, 0) if "Cleared" in title] == []


def test_a_dead_letter_that_grows_old_has_not_cleared(sqlite):
    failed(1, KeyError("a"))
    Worker.objects.all().delete()
    assert look(0, 5, 3700, 3720, 4100) == ["New failure: KeyError in echo"]


def test_a_new_cause_is_told_behind_larger_ones_and_failures_crowd_out_no_other_kind(sqlite, monkeypatch):
    monkeypatch.setattr(failure_problems, "_MOST_CAUSES", 4)
    for task in "abcd":
        failed(2, task=task)
    look(-20, -15)
    failed(1, KeyError("a"), task="small")
    assert look(-10, -5)[1:] == ["New failure: KeyError in small"]
    queueops.pause("mail")
    listed = [each.kind for each in problems.find(Snapshot())]
    assert listed == [*["dead_cause"] * 3, "dead_letters", "paused_queue", "dead_cause"]


def test_a_silent_worker_whose_process_exists_looks_frozen(sqlite, monkeypatch):
    monkeypatch.setattr("queueops.queries.workers.judge", judging("alive"))
    Puppet()
    Worker.objects.update(heartbeat_at=ago(90), expires_at=ago(60))
    [problem] = cli("status", "--json").json["problems"]
    assert "although its process exists. It looks frozen" in problem["detail"]
