"""Every route, for each kind of visitor."""

import re

import pytest
from django.contrib.auth import get_user_model
from django.test import Client

from queueops import urls
from queueops.models import Audit, Event, Job
from tests.dashboard.situations import PAGES, POLL, busy_shop, client_with, failed, field, text

OPEN_TO_ALL = {"sign-in", "sign-out", "metrics"}  # metrics has a token of its own, and tests of its own


def acting_pages(job_id):
    return ["bulk/", "enqueue/", "schedules/edit/", f"jobs/{job_id}/mend/", f"jobs/{job_id}/copy/"]


def routes(job_id):
    named = (pattern for pattern in urls.urlpatterns if pattern.name not in OPEN_TO_ALL)
    return [re.sub("<int:.*?>", str(job_id), str(pattern.pattern)) for pattern in named]


def actions(job_id):
    pages = (*PAGES, f"jobs/{job_id}/", f"bulk/{job_id}/", f"batches/{job_id}/")
    return [route for route in routes(job_id) if route not in pages]


def written():
    return Event.objects.count(), Audit.objects.count()


def test_an_anonymous_visitor_is_sent_to_log_in_from_every_route(db):
    (job_id,) = failed()
    before = written()
    for route in routes(job_id):
        for send in (Client().get, Client().post):
            response = send(f"/queue/{route}")
            assert (response.status_code, response.url.partition("?")[0]) == (302, "/admin/login/"), route
    assert written() == before


def test_a_user_without_permissions_sees_nothing_of_the_queue(db):
    (job_id,) = failed(task="secret.task")
    client = client_with()
    for route in routes(job_id):
        for send in (client.get, client.post):
            response = send(f"/queue/{route}")
            assert response.status_code == 403, route
            assert "secret.task" not in response.text


def test_a_viewer_sees_every_page_without_buttons_and_cannot_post(viewer):
    shop = busy_shop()
    for path in shop.pages:
        response = viewer.get(f"/queue/{path}")
        assert response.status_code == 200
        assert re.findall(r'method="post" action="([^"]*)"', response.text) == ["/queue/sign-out/"], path
        assert not re.search(r'/queue/(bulk|enqueue)/|type="checkbox"', response.text), path
    before = written()
    for route in actions(shop.dead):
        assert viewer.post(f"/queue/{route}", {"note": "x"}).status_code == 403, route
    for route in acting_pages(shop.dead):
        assert viewer.get(f"/queue/{route}").status_code == 403
    assert written() == before


def test_an_operator_acts_only_by_post_and_only_with_a_csrf_token(db, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "Csrf" not in name]
    (job_id,) = failed()
    client = client_with("view_job", "operate_job", "add_job", enforce_csrf_checks=True)
    token = {"csrfmiddlewaretoken": field(client.get("/queue/"), "csrfmiddlewaretoken")}
    for route in actions(job_id):
        assert client.get(f"/queue/{route}").status_code == (200 if route in acting_pages(job_id) else 405), route
        assert client.post(f"/queue/{route}").status_code == 403, route
    assert Job.objects.get().state == "dead"
    for route in actions(job_id):
        assert client.post(f"/queue/{route}", token, follow=True).status_code == 200, route
    for page in PAGES:
        assert client.post(f"/queue/{page}", token).status_code == 405


def test_enqueueing_and_operating_are_separate_permissions(db):
    (job_id,) = failed()
    adder, fixer = client_with("view_job", "add_job"), client_with("view_job", "operate_job", name="fred")
    assert adder.post(f"/queue/jobs/{job_id}/requeue/").status_code == 403
    assert fixer.post("/queue/enqueue/", {"task": "echo"}).status_code == 403
    assert list(Job.objects.values_list("state", flat=True)) == ["dead"]


def test_whoever_may_operate_may_look(db):
    (job_id,) = failed()
    client = client_with("operate_job")
    get_user_model().objects.update(is_staff=True)
    for path in (f"/queue/jobs/{job_id}/", "/queue/metrics", "/admin/queueops/job/"):
        assert client.get(path).status_code == 200, path
    assert client.get("/queue/enqueue/").status_code == 403


def test_a_poll_after_the_login_expired_moves_the_whole_page_to_the_login(db):
    response = Client().get("/queue/dead/", headers=POLL)
    assert (response.text, response["HX-Redirect"]) == ("", "/admin/login/?next=/queue/dead/")


@pytest.mark.parametrize("elsewhere", ["https://example.com/", "//example.com/", "/\\example.com", "jobs", "/a\nb"])
def test_an_action_never_leads_to_another_site(operator, elsewhere):
    (job_id,) = failed()
    assert operator.post(f"/queue/jobs/{job_id}/requeue/", {"next": elsewhere}).url == f"/queue/jobs/{job_id}/"


def test_a_notice_is_shown_once_and_no_poll_takes_it(operator):
    (job_id,) = failed()
    operator.post(f"/queue/jobs/{job_id}/requeue/")
    assert "Requeued job" not in text(operator.get("/queue/", headers=POLL))
    assert "Requeued job" in text(operator.get("/queue/"))
    assert "Requeued job" not in text(operator.get("/queue/"))


def test_logging_out_ends_the_session(viewer):
    viewer.post("/queue/sign-out/")
    assert viewer.get("/queue/").status_code == 302
