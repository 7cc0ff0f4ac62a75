"""Finding jobs."""

import random

import pytest

from queueops.dashboard import jobs
from queueops.models import Job
from queueops.queries.jobs import search
from tests.dashboard.situations import claimed, ended, enqueue_many, failed, listed, next_link, text
from tests.store.puppet import ago


def found(client, **query):
    return listed(client.get("/queue/jobs/", query))


def all_pages(client, **query):
    """Each page of the list, once it has stopped filling."""
    pages = [client.get("/queue/jobs/", query)]
    while link := next_link(pages[-1]):
        pages.append(client.get(link))
    return [listed(page) for page in pages if "Search further" not in page.text]


def test_filters_narrow_the_list(viewer):
    (dead,) = failed(task="mail.send", queue="mail")
    done = ended("returned", task="mail.send").id
    _, running = claimed(task="bill")
    Job.objects.filter(id=dead).update(changed_at=ago(7200))
    assert found(viewer) == [running.job_id, done, dead]
    assert found(viewer, state="dead") == [dead]
    assert found(viewer, queue="billing") == [running.job_id, done]
    assert found(viewer, task="mail.send") == [done, dead]
    assert found(viewer, task="mail.send", queue="mail") == [dead]
    assert found(viewer, worker="on-mail") == [dead]
    assert found(viewer, since="1h") == [running.job_id, done]
    assert found(viewer, until="1h") == [dead]
    assert found(viewer, until="2001-01-01 03:00") == []
    assert found(viewer, cause=Job.objects.get(id=dead).cause, queue="mail") == [dead]
    assert found(viewer, cause=Job.objects.get(id=dead).cause, queue="billing") == []


@pytest.mark.parametrize("query", [{}, {"queue": "a"}, {"task": "x"}, {"q": "value"}, {"q": "7"}])
def test_paging_shows_every_match_once_even_among_jobs_of_one_instant(viewer, monkeypatch, query):
    monkeypatch.setattr(jobs, "PAGE", 7)
    monkeypatch.setattr(search, "WINDOW", 3)
    choose, instants = random.Random(2).choice, [ago(seconds) for seconds in (11, 12, 13)]
    ids = [job_id for queue in "ab" for task in "xy" for job_id in enqueue_many(12, task, queue_name=queue)]
    for job_id in ids:
        Job.objects.filter(id=job_id).update(state=choose(["ready", "completed"]), changed_at=choose(instants))
    matching = Job.objects.filter(payload__contains=query["q"]) if "q" in query else Job.objects.filter(**query)
    wanted = list(matching.order_by("-changed_at", "-id").values_list("id", flat=True))
    shown = [job_id for page in all_pages(viewer, **query) for job_id in page]
    if "q" in query:  # A search goes through each state at its own pace.
        assert sorted(shown) == sorted(wanted)
    else:
        assert shown == wanted


def test_a_new_job_does_not_shift_the_next_page(viewer):
    ids = enqueue_many(60)
    first = viewer.get("/queue/jobs/")
    enqueue_many(5)
    assert listed(first) + listed(viewer.get(next_link(first))) == ids[::-1]


def test_failures_are_grouped_by_cause_whatever_their_variable_parts(viewer):
    for order in range(1001, 1009):
        failed(error=LookupError(f"No order {order}"))
    failed(error=OSError("Disk full"))
    failed(error=TimeoutError("Too slow"), max_attempts=3)
    dead, retrying = text(viewer.get("/queue/dead/")), text(viewer.get("/queue/retrying/"))
    assert "8 LookupError in echo No order … First seen" in dead
    assert "1 OSError in echo Disk full" in dead
    assert "Traceback (most recent call last)" in dead
    assert "1 TimeoutError in echo Too slow" in retrying
    assert "TimeoutError" not in dead
    assert "OSError" not in retrying
