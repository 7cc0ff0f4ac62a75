import re

import queueops
from queueops.admin.base import PAGE
from queueops.models import Batch
from queueops.testing import run_jobs
from tests.integrations.admin.test_admin import JOBS, listed, pages
from tests.integrations.tasks import sign_up
from tests.workflows.tasks import batch_of, halve, halve_all, summarise, suspended

BATCHES = "/admin/queueops/batch/"


def page_of(client, url, row):
    response = client.get(f"{url}{row.id}/change/")
    assert response.status_code == 200
    return response.text


def test_a_batch_has_its_counts_and_links_to_its_jobs_which_link_back(database, admin_client):
    batch = queueops.batch(map(halve.prepare, [2, 4, 6, 1, 3, 8]), name="<b>import</b>", then=summarise.prepare())
    run_jobs(limit=5)
    cells = re.findall(r'class="field-(?:total|\w+_jobs)">(\d+)<', admin_client.get(BATCHES).text)
    assert cells == ["6", "3", "2", "1"]
    page = page_of(admin_client, BATCHES, batch)
    assert "3 of 6 completed, 2 failed" in page and "is odd" in page and "<b>import" not in page
    for job in (*batch.jobs, batch.then):
        assert f'href="{JOBS}{job.id}/change/"' in page
    assert f'href="/queue/batches/{batch.id}/"' in page
    assert f'2 dead: <a href="{JOBS}{batch.jobs[3].id}/change/"' in page
    for job in (batch.jobs[0], batch.then):
        assert f'href="{BATCHES}{batch.id}/change/"' in page_of(admin_client, JOBS, job)


def test_a_workflows_page_shows_its_steps_and_no_date_for_a_wait_without_one(admin_client):
    job = suspended(halve_all, [2, 4])
    page = page_of(admin_client, JOBS, job)
    assert "<td>all</td><td>gather</td><td>waiting</td>" in page
    assert f'href="{BATCHES}{batch_of(job).id}/change/"' in page
    assert listed(admin_client, JOBS, state="suspended") == [job]
    assert "No deadline" in page and not re.search(r"\b(9000|8999)\b", page)


def test_a_suspended_job_is_called_so_and_listed_apart_from_the_scheduled_ones(admin_client):
    job, delayed = suspended(halve_all, [2, 4]), halve.using(run_after=3600).enqueue(2)
    assert listed(admin_client, JOBS, state="scheduled") == [delayed]
    assert 'state">suspended</td>' in admin_client.get(JOBS, {"state": "suspended"}).text
    assert "scheduled" not in page_of(admin_client, JOBS, job).partition("Events (at most")[0]


def test_batches_are_filtered_and_paged(admin_client):
    failed = queueops.batch([halve.prepare(1)])
    run_jobs()
    waiting = queueops.batch([halve.prepare(2)])
    for _ in range(PAGE):
        queueops.batch([])
    assert listed(admin_client, BATCHES, status="open") == [waiting]
    assert listed(admin_client, BATCHES, status="failed") == [failed]
    assert listed(admin_client, BATCHES, status="nonsense") == []
    rows = [row for page in pages(admin_client, BATCHES) for row in page.context["cl"].result_list]
    assert rows == list(Batch.objects.order_by("-id"))


def test_the_causes_of_a_batch_are_masked(admin_client):
    batch = queueops.batch([sign_up.prepare(email="ann@example.com", password="hunter2hunter2")])
    run_jobs()
    page = page_of(admin_client, BATCHES, batch)
    assert "is too weak" in page and "hunter2" not in page


def test_looking_at_batches_needs_view_job_and_nobody_can_change_one(client, log_in, admin_client):
    batch = queueops.batch([])
    urls = (BATCHES, f"{BATCHES}{batch.id}/change/")
    log_in()
    assert [client.get(url).status_code for url in urls] == [403, 403]
    log_in("view_job")
    assert [client.get(url).status_code for url in urls] == [200, 200]
    assert BATCHES in client.get("/admin/").text
    for path in ("add/", f"{batch.id}/change/", f"{batch.id}/delete/"):
        assert admin_client.post(BATCHES + path, {"post": "yes", "name": "other"}).status_code == 403
    assert Batch.objects.get().name == ""
