import pytest
from django.utils import timezone, translation

from queueops.models import Job
from queueops.rules.schedules.timing import Every
from queueops.store.schedules import declared_schedules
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


def test_the_dashboard_does_not_give_a_job_its_operators_language(sqlite, admin_client, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    with translation.override("fr"), timezone.override("Asia/Kolkata"):
        admin_client.post("/queue/enqueue/", {"task": "echo"})
        admin_client.post("/queue/schedules/edit/", {"name": "a", "task": "echo", "every": 60, "seen": 0, "save": 1})
        declared_schedules.declare({"echo": Every(60)})
        for which in ({"name": "a"}, {"task": "echo"}):
            admin_client.post("/queue/schedules/run/", which)
    defaults = {"language": settings.LANGUAGE_CODE, "timezone": settings.TIME_ZONE}
    assert [job.meta for job in Job.objects.all()] == [defaults] * 3
