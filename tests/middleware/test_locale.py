import pytest
from django.utils import timezone, translation

from queueops.models import Job
from queueops.testing import run_jobs
from tests.middleware import localised

MIDDLEWARE = ["queueops.middleware.Locale"]
CALLERS = [("de", "Asia/Tokyo"), ("fr", timezone.get_fixed_timezone(-210)), (None, "UTC")]
SEEN = [["Januar", "+0900"], ["janvier", "-0330"], ["January", "+0000"]]


@pytest.mark.parametrize("run_by", [pytest.param("worker", marks=pytest.mark.slow), "run_jobs"])
def test_each_job_has_its_callers_language_and_zone_and_no_other_jobs(sqlite, workers, board, settings, run_by):
    for task in (localised.greet, localised.greet_async):
        settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
        for language, zone in CALLERS:
            with translation.override(language), timezone.override(zone):
                task.enqueue(together=5 if run_by == "worker" else 0)
        task.using(meta={"language": "../de", "timezone": "Mars/Olympus"}).enqueue()
        settings.QUEUEOPS = {}
        task.enqueue()

    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    workers.burst(tasks=[localised.__name__], MIDDLEWARE=MIDDLEWARE) if run_by == "worker" else run_jobs()

    assert [job.result for job in Job.objects.order_by("id")] == [*SEEN, SEEN[-1], SEEN[-1]] * 2
    assert localised.locale() == SEEN[-1]
