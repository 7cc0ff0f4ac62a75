"""QUEUEOPS["ACCESS"], for a project whose roles are its own. This module is also that project's URLs."""

import pytest
from django.contrib.auth import get_user_model
from django.core import checks
from django.test import Client
from django.urls import path

import queueops.metrics
from queueops.models import Job
from tests.dashboard.situations import failed
from tests.support.jobs import where

urlpatterns = [path("probes/metrics", queueops.metrics.view)]

ROLES = {"vera": {"queueops.view_job"}, "otto": {"queueops.operate_job"}}


def by_role(request, permission):
    return permission in ROLES.get(request.user.username, ())


def everybody(request, permission):
    return request.user.email is not None  # An anonymous user has none, and would raise.


async def awaited(request, permission):
    return False


def by_user(user):
    return False


def visitor(name, **fields):
    client = Client()
    client.force_login(get_user_model().objects.create(username=name, is_staff=True, **fields))
    return client


def test_it_decides_on_the_dashboard_in_the_admin_and_for_the_metrics(db, settings):
    settings.QUEUEOPS = {"ACCESS": f"{__name__}.by_role"}
    (job_id,) = failed()
    job = Job.objects.get(id=job_id)
    viewer, operator, root = visitor("vera"), visitor("otto"), visitor("root", is_superuser=True)
    for address in ("/queue/", "/queue/metrics", "/admin/queueops/job/", "/admin/queueops/event/"):
        assert [each.get(address).status_code for each in (viewer, operator, root)] == [200, 200, 403], address
    assert ["/admin/queueops/job/" in each.get("/admin/").text for each in (viewer, root)] == [True, False]
    requeue = f"/queue/jobs/{job.id}/requeue/"
    assert [requeue in each.get(f"/queue/jobs/{job.id}/").text for each in (viewer, operator)] == [False, True]
    assert ["Requeue selected" in each.get("/admin/queueops/job/").text for each in (viewer, operator)] == [False, True]
    assert (viewer.post(requeue).status_code, operator.get("/queue/enqueue/").status_code) == (403, 403)
    operator.post(requeue)
    assert where(job) == "ready"


def test_it_is_never_asked_about_someone_who_is_not_logged_in(db, settings, client):
    settings.QUEUEOPS = {"ACCESS": f"{__name__}.everybody"}
    assert (client.get("/queue/").status_code, client.get("/queue/metrics").status_code) == (302, 401)
    assert client.get("/admin/login/").status_code == 200


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (f"{__name__}.missing", "cannot be imported"),
        (f"{__name__}.awaited", "no plain function"),
        (f"{__name__}.Client", "no plain function"),
        (f"{__name__}.by_user", "(request, permission)"),
        (by_role, "dotted path"),
    ],
)
def test_one_that_cannot_work_fails_the_checks(settings, given, said):
    settings.QUEUEOPS = {"ACCESS": given}
    (error,) = checks.run_checks(tags=["queueops"])
    assert (error.id, said in error.msg) == ("queueops.E001", True)


def test_the_metrics_can_be_mounted_alone_with_no_middleware(db, settings):
    settings.ROOT_URLCONF, settings.MIDDLEWARE, settings.QUEUEOPS = __name__, [], {"METRICS_TOKEN": "token"}
    assert Client().get("/probes/metrics").status_code == 401
    assert "queueops_workers" in Client().get("/probes/metrics", headers={"Authorization": "Bearer token"}).text
