"""The page of one task. Its figures are checked in tests/queries/test_known_figures.py."""

import pytest

import queueops
from queueops.rules.schedules.cron import Cron
from queueops.store.schedules import declared_schedules
from tests.dashboard.situations import ended, failed, listed, text


@queueops.task(
    name="a/b ?&#", queue_name="mail", priority=3, max_attempts=4, backoff_base=10, timeout=90, max_running=2
)
def oddly_named():
    pass


def page_of(client, name):
    return client.get("/queue/task/", {"name": name})


def test_a_task_that_never_ran_is_listed_and_says_how_it_would(viewer):
    assert '?name=a%2Fb%20%3F%26%23">a/b ?&amp;#</a>' in viewer.get("/queue/task/").text
    page = text(page_of(viewer, oddly_named.name))
    for said in (
        "It has no jobs now.",
        "Its jobs go to mail, with priority 3.",
        "It is retried after about 10 s, doubling up to 40 s. The job is dead after 4 attempts.",
        "It is retried, unless it was inside a step: then it is quarantined.",
        "An attempt is stopped after 1 min 30 s.",
        "At most 2 jobs at once, across all workers.",
        "As the dashboard's own process declares it.",
    ):
        assert said in page


def test_it_shows_its_own_causes_jobs_and_schedule_and_no_other_task_s(database, viewer):
    ours = [*failed(2, OSError("Disk full"), task="gone"), *failed(1, TimeoutError(), task="gone", max_attempts=2)]
    ours.append(ended("returned", task="gone").id)
    failed(3, KeyError("elsewhere"), task="Gone")
    declared_schedules.declare({"gone": Cron("0 3 * * *", "Europe/Paris")})
    page = page_of(viewer, "gone")
    assert sorted(listed(page)) == ours
    for said in ("2 OSError in gone Disk full", "1 TimeoutError in gone", "At 03:00", "Its options are not known"):
        assert said in text(page)
    assert "KeyError" not in page.text


@pytest.mark.parametrize("name", ["nobody", "", "x" * 300, "a\0b"])
def test_an_unknown_task_has_no_page(viewer, name):
    assert page_of(viewer, name).status_code == 404
