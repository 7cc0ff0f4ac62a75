"""The page of a job that iterates."""

import re
from dataclasses import replace

import queueops
from queueops.models import Job, Step
from queueops.queries.jobs import leases
from queueops.queries.snapshot import Snapshot
from queueops.rules.cursors import Cursor, Position
from queueops.testing import run_jobs
from tests.dashboard.situations import field, text
from tests.iterating.tasks import halfway
from tests.store.puppet import Puppet, ago
from tests.support.jobs import fresh, where


def page_of(client, job):
    return client.get(f"/queue/jobs/{job.id}/")


def running(seconds_ago):
    """A job that did 4,000 of 100,000 rows in 20 s, so long ago."""
    job = halfway()
    queueops.run_now(job.id)
    Puppet().claim_one()
    now = ago(seconds_ago)
    cursor = Cursor("rows of shop.Order", 100_000, Position()).resumed(now - 20_000_000).advanced(4000, Position(), now)
    Step.objects.filter(job_id=job.id).update(cursor_json=cursor.encoded())
    return job


def test_it_shows_rows_done_pace_and_time_left(viewer):
    said = text(page_of(viewer, running(1)))
    assert "rows of shop.Order Done 4,000 of 100,000 Pace 200 a second Time left about 8 min" in said
    assert "Pause" not in said


def test_a_job_that_stands_still_is_given_no_pace(viewer):
    assert "Pace – Time left – Last advance 5 min ago" in text(page_of(viewer, running(300)))  # noqa: RUF001


def test_a_job_that_advances_is_not_called_slow(db):
    def is_slow(job):
        Job.objects.filter(id=job.id).update(changed_at=ago(600))
        (lease,) = leases.of([fresh(job)], Snapshot())
        return replace(lease, usual_run_time=2).is_slow

    job = running(1)
    assert not is_slow(job)
    Step.objects.update(cursor_json=None)
    assert is_slow(job)


def test_an_operator_pauses_and_resumes_it(operator):
    job = halfway()
    operator.post(f"/queue/jobs/{job.id}/pause/", {"note": "peak hours"})
    assert "It pauses before its next chunk, as asked by olga just now: peak hours." in text(page_of(operator, job))

    run_jobs(scheduled=True)
    page = page_of(operator, job)
    assert "Paused by olga" in text(page) and "Done 40 of 100" in text(page) and "Wake now" not in text(page)

    operator.post(f"/queue/jobs/{job.id}/resume/", {"seen": field(page, "seen")})
    run_jobs(scheduled=True)
    assert where(job) == "completed"
    assert "Done 100 of 100" in text(page_of(operator, job))


def test_a_stale_form_does_not_end_a_later_pause(operator):
    job = halfway()
    queueops.pause(job=job.id)
    seen = field(page_of(operator, job), "seen")
    queueops.resume(job=job.id)
    queueops.pause(job=job.id)
    assert "paused anew" in text(operator.post(f"/queue/jobs/{job.id}/resume/", {"seen": seen}, follow=True))
    assert queueops.resume(job=job.id)


def test_the_overview_lists_a_paused_job_until_it_is_resumed_or_cancelled(database, viewer):
    paused, resumed, cancelled = (queueops.pause(job=halfway().id) for _ in range(3))
    queueops.resume(job=resumed.id)
    queueops.cancel(cancelled.id)
    assert re.findall(r"Job (\d+), \S+ is paused", text(viewer.get("/queue/"))) == [str(paused.id)]

    for _ in range(5):
        queueops.pause(job=halfway().id)
    assert "6 jobs are paused" in text(viewer.get("/queue/"))
