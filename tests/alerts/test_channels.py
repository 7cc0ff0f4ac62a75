"""The settings, and sending through Apprise."""

import logging

import pytest
from django.core import checks

from queueops import conf, delivery
from queueops.delivery import sender
from queueops.models import Alert
from queueops.rules.alerts import Message
from queueops.site import environment
from queueops.store.upkeep import alerts
from queueops.worker.chores import alerting
from tests.alerts.webhook import SECRET
from tests.cli.command import cli
from tests.store.puppet import ago
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"ALERTS": f"slack://{SECRET}"}, "must be a list of Apprise URLs, not of type str"),
        ({"ALERTS": ["slack://a/b/c", SECRET]}, "Item 2 of QUEUEOPS['ALERTS'] must be an Apprise URL"),
        ({"ALERTS": [None]}, "Item 1 of"),
        ({"DASHBOARD_URL": "/queue/"}, "must be the overview's address"),
        ({"DASHBOARD_URL": f"https://ops:{SECRET}@shop.example/"}, "must be the overview's address"),
    ],
)
def test_a_bad_setting_is_explained_without_its_value(given, says):
    [problem] = conf.parse(given)[1]
    assert says in problem
    assert SECRET not in problem


def test_a_url_is_one_channel_however_often_it_is_given_and_is_never_printed():
    parsed, _ = conf.parse({"ALERTS": [f"slack://{SECRET}\n", f"slack://{SECRET}", "JSON://b"]})
    assert [each.name for each in parsed.alerts] == ["channel 1 (slack)", "channel 3 (json)"]
    assert SECRET not in repr(parsed)


def test_the_check_names_the_missing_extra(settings, monkeypatch):
    settings.QUEUEOPS = {"ALERTS": ["unsent://a"]}
    monkeypatch.setattr(delivery, "find_spec", lambda name: None)
    assert any("pip install 'queueops[alerts]'" in each.msg for each in checks.run_checks(tags=["queueops"]))


def test_the_standalone_site_reads_its_environment_but_the_demo_calls_nobody(monkeypatch):
    monkeypatch.setenv("QUEUEOPS_ALERTS", "unsent://a?to=x,y\n unsent://b")
    monkeypatch.setenv("QUEUEOPS_URL", "https://jobs.example.com")
    assert environment.queue_settings() == {
        "ALERTS": ["unsent://a?to=x,y", "unsent://b"],
        "DASHBOARD_URL": "https://jobs.example.com",
    }
    monkeypatch.setenv("QUEUEOPS_DEMO", "1")
    assert "ALERTS" not in environment.queue_settings()


def test_the_command_says_how_to_set_alerts_up():
    assert "QUEUEOPS['ALERTS']" in cli("alerts", "--test", code=1).err


@pytest.mark.slow
def test_the_test_message_goes_to_each_channel_and_failures_are_named(settings, webhooks):
    sound, refusing = webhooks(), webhooks(403)
    settings.QUEUEOPS = {"ALERTS": [sound.url, refusing.url]}
    assert (cli("alerts").out, sound.tried) == ("channel 1 (json)\nchannel 2 (json)\n", [])
    done = cli("alerts", "--test", code=1)
    assert done.out == "ok    channel 1 (json)\nFAIL  channel 2 (json): the service answered with status 403\n"
    assert SECRET not in done.err
    assert [each["title"] for each in sound.received] == ["queueops: a test message"]


@pytest.mark.slow
def test_a_try_that_gets_no_answer_is_ended_and_recorded(sqlite, settings, webhooks, monkeypatch):
    settings.QUEUEOPS = {"ALERTS": [webhooks(None).url]}
    monkeypatch.setattr(delivery, "SEND_WITHIN", 0.2)
    [channel] = conf.config().alerts
    alerts.record_look(ago(0), {}, lambda news, channel: [Message("title", "body")], [channel])
    steps = alerting.send(channel)
    wait_until(lambda: next(steps, None) is None)
    assert Alert.objects.get().error == "no answer within 0.2 s"


@pytest.mark.slow
@pytest.mark.parametrize("second", ["json", "jsno"])
def test_urls_joined_by_a_comma_fail_the_check_as_they_fail_to_send(settings, webhooks, second):
    hook = webhooks()
    url = hook.url.partition("?")[0]
    settings.QUEUEOPS = {"ALERTS": [f"{url},{url.replace('json', second, 1)}"]}
    [fault] = delivery.faults(conf.config().alerts)
    assert ("put spaces between them" in fault, hook.tried) == (True, [])


@pytest.mark.slow
def test_apprise_waits_for_as_long_as_a_try_may_take(webhooks, monkeypatch):
    import apprise

    for name in ("socket_connect_timeout", "socket_read_timeout"):
        monkeypatch.setattr(apprise.URLBase, name, 1e-9)
    monkeypatch.setattr(logging.getLogger("apprise"), "handlers", [])
    hook = webhooks()
    assert sender.send(hook.url.partition("?")[0], "title", "body", False, seconds=20) == ""
    assert (len(hook.received), apprise.Apprise.instantiate("json://127.0.0.1").request_timeout) == (1, (20, 20))
