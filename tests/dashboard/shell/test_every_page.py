"""What must hold on all pages."""

import random

import pytest
from django.db import connection

from queueops.display.filters import Filter
from queueops.models import Job
from tests.dashboard.situations import PAGES, POLL, busy_shop, failed, listed, text

pytestmark = pytest.mark.slow_on_servers

MARKUP = "<img/src=x>{0}"


def test_every_page_and_poll_works_and_job_text_stays_text(database, operator):
    shop = busy_shop(MARKUP)
    name = {"task": f"t{MARKUP}", "queue": f"q{MARKUP}"}
    asked = [(path, {}) for path in shop.pages]
    asked += [("", {"period": period}) for period in ("24h", "7d")]
    asked += [("jobs/", name), ("jobs/", {"q": MARKUP, "worker": shop.worker, "since": "1h"})]
    asked += [("jobs/", {"tenant": MARKUP})]
    asked += [("bulk/", {"action": "cancel", "scope": "matching", "tenant": MARKUP, **name})]
    for path, query in asked:
        page, poll = (operator.get(f"/queue/{path}", query, headers=headers) for headers in ({}, POLL))
        assert "<html" in page.text
        assert "<html" not in poll.text
        for response in (page, poll):
            assert MARKUP in text(response), (path, query)
            assert "<img/" not in response.text, path
    refusal = operator.post("/queue/queues/resume/", {"queue": MARKUP}, follow=True)
    assert MARKUP in text(refusal)
    assert "<img/" not in refusal.text


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("", "manage.py runworker"),
        ("jobs/", "No jobs yet"),
        ("jobs/?q=nothing", "Clear the filters"),
        ("leases/", "Nothing is running"),
        ("held/", "Nothing is held back"),
        ("batches/", "No batches"),
        ("quarantine/", "Nothing is in quarantine"),
        ("dead/", "No dead letters"),
        ("retrying/", "Nothing is retrying"),
        ("workers/", "No worker is running"),
        ("queues/", "default no live worker Backlog 0"),
        ("tenants/", "No tenant has a job"),
        ("schedules/", "No schedules"),
        ("audit/", "Nothing on record"),
    ],
)
def test_an_empty_page_says_what_would_fill_it(viewer, path, says):
    assert says in text(viewer.get(f"/queue/{path}"))


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("?period=1y", "Period: choose one of 1h, 24h, 7d."),
        ("jobs/?state=asleep", "State: Select a valid choice. asleep"),
        ("jobs/?since=lunch", "From: Enter a time such as"),
        ("jobs/?after=dead.1", "This link is damaged"),
        ("jobs/?q=%00", "Search: Null characters"),
        ("dead/?causes=-1", "Page of causes:"),
        ("quarantine/?reason=x", "Reason: Select a valid choice"),
        ("batches/?show=x", "Show: Select a valid choice"),
        ("audit/?before=x", "Before: Enter a whole number"),
        ("bulk/?action=requeue&scope=selected", "No job was selected"),
        ("bulk/?action=requeue&scope=selected&id=x", "Selection: Enter a whole number"),
        ("bulk/?run=x", "Start it again"),
    ],
)
def test_a_bad_query_string_gets_a_message(operator, path, says):
    failed()
    response = operator.get(f"/queue/{path}")
    assert says in text(response)
    assert not listed(response)


def test_no_query_string_or_form_breaks_a_page(database, operator):
    (job_id,) = failed()
    odd = ["\0", "é😀", "%_\\", "9" * 30, "9" * 18, "-1", "1e999", "nan", "x" * 300, "²", "[", "0001-01-01", "9999d"]
    odd += ["9999-12-31T23:59:59-23:00", f"dead.{'9' * 18}.{'9' * 18}", "any", "1", '"\\ud800"']
    names = [
        *Filter.base_fields,
        "period",
        "causes",
        "before",
        "whole",
        "id",
        "run",
        "note",
        "seen",
        "minutes",
        "result",
    ]
    choose = random.Random(1).choice
    for value in odd:
        for name in ("q", "since", "until", "after", choose(names)):
            assert operator.get("/queue/jobs/", {name: value}, headers=POLL).status_code == 200, (name, value)
        everything = dict.fromkeys(names, value) | {"action": "requeue", "scope": choose(["selected", "matching"])}
        path = choose([*PAGES, f"jobs/{job_id}/", "bulk/", "enqueue/"])
        assert operator.get(f"/queue/{path}", everything).status_code == 200, (path, value)
        path = choose([f"jobs/{job_id}/resolve/", f"jobs/{job_id}/cancel/", "queues/pause/", "workers/stop/"])
        assert operator.post(f"/queue/{path}", everything).status_code == 302, (path, value)
    assert operator.get(f"/queue/jobs/{'9' * 30}/").status_code == 404
    assert "does not exist" in text(operator.post(f"/queue/jobs/{'9' * 30}/requeue/", {"next": "/queue/"}, follow=True))


def test_a_job_with_a_damaged_payload_spoils_no_page(operator):
    damaged, sound = failed(2)
    Job.objects.filter(id=damaged).update(payload="[[")
    assert listed(operator.get("/queue/dead/")) == [sound, damaged]
    assert "payload is damaged" in text(operator.get(f"/queue/jobs/{damaged}/"))


def test_missing_tables_get_a_page_that_says_to_migrate(viewer):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE queueops_worker RENAME TO hidden")
        try:
            response = viewer.get("/queue/")
        finally:
            cursor.execute("ALTER TABLE hidden RENAME TO queueops_worker")
    assert response.status_code == 503
    assert "manage.py migrate" in response.text
