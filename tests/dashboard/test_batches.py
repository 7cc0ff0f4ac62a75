"""The list of batches, a batch's page, and acting on a batch as a whole."""

import re
from collections import Counter

import queueops
from queueops.dashboard import batches
from queueops.models import Audit, Batch, Job
from queueops.store.batches import batch_actions
from queueops.testing import run_jobs
from tests.dashboard.batching import batch_with
from tests.dashboard.situations import field, listed, next_link, text
from tests.workflows.tasks import batch_of, halve, halve_one, summarise, suspended


def states(batch):
    return Counter(batch.jobs.values_list("state", flat=True))


def shown(response):
    return [int(batch_id) for batch_id in re.findall(r'<li id="batch-(\d+)"', response.text)]


def test_the_list_has_each_batchs_progress_and_failures(viewer):
    errors = [ValueError("row 1 is bad"), ValueError("row 2 is bad"), KeyError("colour")]
    batch = batch_with(completed=4, dead=errors, running=1, waiting=2, name="import 7", then=summarise.prepare())
    response = viewer.get("/queue/batches/")
    said = text(response)
    assert f"import 7 #{batch.id} 10 jobs" in said
    assert f"#{batch.then.id} runs when it ends" in said
    assert re.search(r"4 completed 3 dead 1 running 2 waiting About \d+ s left 2 ValueError in echo", said)
    assert "1 KeyError in echo" in said
    bar = re.findall(r'<rect class="(\w+)" x="([\d.]+)%" width="([\d.]+)%"', response.text)
    assert bar[:2] == [("completed", "0.0", "40.0"), ("dead", "40.0", "30.0")]
    assert "Retry the failed" not in said


def test_the_list_is_paged_and_leaves_out_the_single_jobs_of_workflows(viewer, monkeypatch):
    monkeypatch.setattr(batches, "PAGE", 2)
    single = batch_of(suspended(halve_one, 2)).id
    ids = [queueops.batch([halve.prepare(2)]).id for _ in range(3)]
    first = viewer.get("/queue/batches/")
    assert (shown(first), shown(viewer.get(next_link(first)))) == ([ids[2], ids[1]], [ids[0]])
    assert shown(viewer.get(next_link(viewer.get("/queue/batches/?singles=1")))) == [ids[0], single]


def test_a_batchs_page_says_why_it_is_open_and_filters_its_members(viewer, monkeypatch):
    monkeypatch.setattr(batches, "MEMBERS", 2)
    batch = batch_with(completed=3, quarantined=1, name="import 7", then=summarise.prepare())
    ids, path = [job.id for job in batch.jobs], f"/queue/batches/{batch.id}/"
    page = viewer.get(path)
    assert "Still open: of its jobs, 1 is in quarantine, until a person has decided." in text(page)
    assert (listed(page), listed(viewer.get(next_link(page)))) == (ids[:2], ids[2:])
    assert listed(viewer.get(path, {"state": "quarantined"})) == ids[3:]
    assert "No member is dead" in text(viewer.get(path, {"state": "dead"}))
    assert "Select a valid choice" in text(viewer.get(path, {"state": "asleep"}))
    member = viewer.get(f"/queue/jobs/{ids[0]}/").text
    assert f'href="{path}"' in member
    assert f'href="/queue/jobs/{batch.then.id}/"' in member
    assert viewer.get(f"/queue/batches/{'9' * 30}/").status_code == 404


def test_a_job_that_died_of_its_batch_leads_to_it_and_a_retry_revives_both(operator):
    batch = queueops.batch(map(halve.prepare, [1, 2, 3]), then=summarise.prepare())
    run_jobs()
    page = operator.get(f"/queue/jobs/{batch.then.id}/")
    assert f"because batch {batch.id} failed: 1 of 3 completed, 2 failed. Retrying the batch" in text(page)
    assert f'action="/queue/batches/{batch.id}/retry/"' in page.text
    form = {"seen": 0, "note": "mended", "next": "/queue/batches/"}
    answer = text(operator.post(f"/queue/batches/{batch.id}/retry/", form, follow=True))
    assert f"Requeued 2 jobs of batch {batch.id}. Job {batch.then.id} waits for it again." in answer
    assert states(batch) == {"ready": 2, "completed": 1}
    assert list(Audit.objects.values_list("action", "actor", "note")) == [("retry_batch", "olga", "mended")]
    run_jobs()
    assert "was retried by olga" in text(operator.post(f"/queue/batches/{batch.id}/retry/", form, follow=True))
    assert states(batch) == {"dead": 2, "completed": 1}


def test_a_cancel_does_what_its_confirmation_says_with_no_worker(operator):
    batch = batch_with(completed=1, dead=[KeyError("a")], quarantined=1, running=1, waiting=2)
    path = f"/queue/batches/{batch.id}/"
    page = operator.get(path)
    assert "This cancels 3 unfinished jobs and 1 dead job" in text(page)
    answer = text(operator.post(f"{path}cancel/", {"seen": field(page, "seen"), "next": path}, follow=True))
    assert f"Cancelled 3 jobs of batch {batch.id}. Asked 1 running job to stop. Left 1 job in quarantine." in answer
    assert states(batch) == {"completed": 1, "cancelled": 3, "quarantined": 1, "running": 1}
    assert "has no job to retry" in text(operator.post(f"{path}retry/", follow=True))


def test_a_request_leaves_most_of_a_large_cancel_to_the_workers(operator, monkeypatch):
    monkeypatch.setattr(batch_actions, "MEMBERS_AT_ONCE", 2)
    monkeypatch.setattr(batches, "CARRY_ON_FOR", 0)
    batch = queueops.batch(map(halve.prepare, [2] * 7))
    path = f"/queue/batches/{batch.id}/"
    answer = text(operator.post(f"{path}cancel/", {"next": path}, follow=True))
    assert "Workers cancel the rest" in answer
    assert "It is being cancelled by olga" in answer
    assert states(batch) == {"cancelled": 2, "ready": 5}
    run_jobs()
    assert (Job.objects.filter(state="cancelled").count(), Batch.objects.get().action_after) == (7, None)
