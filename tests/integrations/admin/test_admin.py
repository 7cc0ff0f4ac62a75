import re

import pytest

import queueops
from queueops.admin import events
from queueops.admin.base import PAGE
from queueops.models import Audit, Event, Job, Worker
from queueops.queries.jobs import search
from queueops.testing import run_jobs
from tests.integrations import tasks
from tests.store.puppet import Puppet, ago
from tests.support.jobs import where
from tests.support.shop.tasks import echo, fail, refuse

JOBS, EVENTS, WORKERS = (f"/admin/queueops/{name}/" for name in ("job", "event", "worker"))


def listed(client, url, **query):
    response = client.get(url, query)
    assert response.status_code == 200
    return list(response.context["cl"].result_list)


def pages(client, url):
    while True:
        response = client.get(url)
        yield response
        if not response.context["cl"].older:
            return
        url = url.partition("?")[0] + response.context["cl"].older


def requeue(client, *jobs, **fields):
    """What the admin then says."""
    data = {"action": "requeue", "index": 0, "_selected_action": [getattr(job, "id", job) for job in jobs], **fields}
    return [str(message) for message in client.post(JOBS, data, follow=True).context["messages"]]


def test_jobs_are_filtered_and_searched(database, admin_client):
    dead = fail.enqueue("no stock in Leeds")
    run_jobs()
    mail = echo.using(queue_name="mail", key="order:42").enqueue("Zürich")
    assert listed(admin_client, JOBS) == [mail, dead]
    for query in ({"state": "dead"}, {"state__exact": "dead"}, {"reason": "error"}, {"task": "fail"}, {"q": "leeds"}):
        assert listed(admin_client, JOBS, **query) == [dead]
    for query in ({"queue": "mail"}, {"q": "order:42"}, {"q": "Zürich"}, {"q": f"#{mail.id}"}):
        assert listed(admin_client, JOBS, **query) == [mail]
    page = admin_client.get(JOBS, {"state": "dead"}).text
    assert 'href="?queue=mail&amp;state=dead"' in page
    assert 'href="?state=dead&amp;task=echo"' in page


def test_events_are_filtered_and_searched(database, admin_client):
    job, other = fail.enqueue(), echo.enqueue()
    run_jobs()
    queueops.requeue(job.id, actor="Maria", note="the provider is back")
    requeued = job.events.last()
    for query in ({"kind": "requeued"}, {"q": "maria"}, {"q": "provider is"}):
        assert listed(admin_client, EVENTS, **query) == [requeued]
    for query in ({"job": other.id}, {"job__id__exact": other.id}, {"q": other.id}):
        assert listed(admin_client, EVENTS, **query) == list(other.events.reverse())


def test_workers_are_filtered_and_searched_and_a_silent_one_is_not_shown_as_live(admin_client):
    Puppet("ann"), Puppet("bob")
    Worker.objects.filter(id="bob").update(expires_at=ago(1))
    assert [worker.id for worker in listed(admin_client, WORKERS, status="live")] == ["ann"]
    assert [worker.id for worker in listed(admin_client, WORKERS, q="BO", host="elsewhere")] == ["bob"]
    page = admin_client.get(f"{WORKERS}bob/change/").text
    assert "silent" in page and "registered on another host" in page


@pytest.mark.parametrize(("url", "model"), [(JOBS, Job), (EVENTS, Event)])
def test_paging_reaches_every_row_once(admin_client, url, model):
    queueops.enqueue_many(echo.prepare() for _ in range(PAGE + 1))
    rows = [row for page in pages(admin_client, url) for row in page.context["cl"].result_list]
    assert rows == list(model.objects.order_by("-id"))


@pytest.mark.parametrize("url", [JOBS, EVENTS])
def test_a_search_that_stops_early_says_so_and_can_go_on(admin_client, monkeypatch, url):
    monkeypatch.setattr(search, "WINDOW", 4)
    monkeypatch.setattr(events, "WINDOW", 4)
    queueops.enqueue(echo, {"value": "needle"}, note="needle")
    queueops.enqueue_many(echo.prepare() for _ in range(5))
    first, second = pages(admin_client, f"{url}?q=needle")
    assert "stopped early" in first.text and "stopped early" not in second.text
    assert [page.context["cl"].result_count for page in (first, second)] == [0, 1]


def test_a_jobs_page_shows_its_events_and_links_to_the_dashboard(admin_client):
    job = fail.enqueue("<script>alert(1)</script>")
    run_jobs()
    response = admin_client.get(f"{JOBS}{job.id}/change/")
    assert list(response.context["inline_admin_formsets"][0].formset.queryset) == list(job.events.all())
    assert f'href="/queue/jobs/{job.id}/"' in response.text
    assert "RuntimeError: &lt;script&gt;" in response.text and "<script>alert" not in response.text
    assert 'href="/queue/jobs/"' in admin_client.get(JOBS).text


def test_the_admin_works_without_the_dashboard(admin_client, settings):
    settings.ROOT_URLCONF = "tests.integrations.admin_only_urls"
    job = echo.enqueue()
    assert "Open the dashboard" not in admin_client.get(JOBS).text
    assert "Include queueops.urls" in admin_client.get(f"{JOBS}{job.id}/change/").text


def test_secrets_are_masked_on_every_page_and_cannot_be_searched_for(admin_client):
    job = tasks.sign_up.enqueue(email="ann@example.com", password="hunter2hunter2")
    run_jobs()
    for url in (f"{JOBS}{job.id}/change/", EVENTS, f"{EVENTS}{job.events.last().id}/change/"):
        page = admin_client.get(url).text
        assert "is too weak for ann@example.com" in page and "hunter2" not in page
    assert listed(admin_client, JOBS, q="hunter") == listed(admin_client, EVENTS, q="hunter") == []


def test_not_even_a_superuser_can_add_edit_or_delete(admin_client):
    job = echo.enqueue()
    Puppet("ann")
    for url, pk in ((JOBS, job.id), (EVENTS, job.events.get().id), (WORKERS, "ann")):
        for path in ("add/", f"{pk}/change/", f"{pk}/delete/"):
            assert admin_client.post(url + path, {"post": "yes", "state": "dead"}).status_code == 403
        admin_client.post(url, {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
    assert (where(job), Event.objects.count(), Worker.objects.count()) == ("ready", 1, 1)


def test_looking_needs_view_job_and_requeueing_needs_operate_job(client, log_in):
    job = fail.enqueue()
    run_jobs()
    log_in()
    assert [client.get(url).status_code for url in (JOBS, EVENTS, WORKERS)] == [403] * 3
    log_in("view_job")
    assert [client.get(url).status_code for url in (JOBS, EVENTS, WORKERS)] == [200] * 3
    assert "Requeue" not in client.get(JOBS).text
    requeue(client, job)
    assert where(job) == "dead error"
    user = log_in("view_job", "operate_job")
    assert requeue(client, job, note="restocked") == ["Requeued 1 job."]
    assert job.events.values_list("kind", "actor", "note").last() == ("requeued", user.username, "restocked")
    assert Audit.objects.get().actor == user.username


def test_requeue_reports_what_changed_and_what_it_skipped(database, admin_client):
    dead, done, quarantined = fail.enqueue(), echo.enqueue(), refuse.enqueue()
    run_jobs()
    assert requeue(admin_client, dead, done, quarantined, 0) == [
        "Requeued 1 job.",
        f"Skipped 3 jobs: job {done.id} is completed; job {quarantined.id} is quarantined: resolve it on its page; "
        "job 0 no longer exists.",
    ]
    assert [where(job) for job in (dead, done, quarantined)] == ["ready", "completed", "quarantined permanent"]


def test_a_quarantined_job_is_requeued_only_alone_and_never_with_a_step_open(admin_client):
    refused, torn = refuse.enqueue(), tasks.torn.enqueue()
    run_jobs()
    assert "has an open step" in requeue(admin_client, torn)[0]
    assert requeue(admin_client, refused) == ["Requeued 1 job."]
    assert (where(refused), where(torn)) == ("ready", "quarantined uncertain")


def test_a_stale_list_cannot_requeue_a_later_quarantine(admin_client):
    job = refuse.enqueue()
    shown_at = re.search(r'name="shown_at" value="(\d+)"', admin_client.get(JOBS).text)[1]
    run_jobs()
    assert "Skipped 1 job" in requeue(admin_client, job, shown_at=shown_at)[0]
    assert where(job) == "quarantined permanent"


def test_a_damaged_selection_changes_nothing_and_select_across_adds_nothing(admin_client):
    ticked, other = fail.enqueue(), fail.enqueue()
    run_jobs()
    for junk in ("abc", "9" * 30, "²", ""):
        assert "Nothing changed" in requeue(admin_client, ticked, junk)[0]
    assert requeue(admin_client, ticked, select_across=1) == ["Requeued 1 job."]
    assert where(other) == "dead error"


def test_odd_input_that_reaches_the_database_is_never_a_server_error(database, admin_client):
    echo.enqueue()
    odd = {
        JOBS: ["q=%00", "q=%25'%5C_", f"q={'9' * 30}", "queue=%F0%9F%92%A5", "since=0001-01-01", "after=ready.1.-1"],
        EVENTS: ["q=%00", "q=%25'%5C_", f"job={'9' * 30}", f"after={2**63 - 1}", "kind=%FF"],
        WORKERS: ["host=%00", "status=x"],
    }
    for url, queries in odd.items():
        assert {admin_client.get(f"{url}?{query}").status_code for query in queries} == {200}
        assert {admin_client.get(f"{url}{pk}/change/").status_code for pk in ("%00", "9" * 30, "x")} == {302}


@pytest.mark.parametrize("url", [JOBS, EVENTS, WORKERS])
def test_a_bad_query_string_gets_a_message_and_the_admins_own_parameters_do_no_harm(admin_client, url):
    echo.enqueue(), Puppet()
    assert "no filter named &#x27;payload__regex&#x27;" in admin_client.get(url, {"payload__regex": "("}).text
    assert "Search: Ensure this value has at most 255" in admin_client.get(url, {"q": "x" * 256}).text
    assert len(listed(admin_client, url, o="-99.x.2", p="9" * 30, all="", _facets="", e="1", _popup="1")) == 1
