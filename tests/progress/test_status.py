"""The status as JSON, and the bar as the server renders it."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.template import Context, Template
from django.test.utils import CaptureQueriesContext
from django.utils import translation
from django.utils.functional import SimpleLazyObject

from queueops.models import Job
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.progress import handlers
from tests.support.jobs import fresh
from tests.support.shop.tasks import echo, fail


@pytest.fixture(autouse=True)
def project(settings):
    settings.ROOT_URLCONF = "tests.progress.urls"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]


def bar(job, keywords="", **context):
    return Template(f"{{% load queueops %}}{{% job_progress job {keywords} %}}").render(
        Context({"job": job, **context})
    )


def with_progress(done, total, note="", **more):
    job = echo.enqueue()
    Job.objects.update(progress={"done": done, "total": total, "note": note, **more})
    return fresh(job)


def test_a_stranger_gets_state_and_progress_in_one_small_query_and_nothing_is_cached(database, client, monkeypatch):
    job = handlers.report.enqueue('{"skipped": 1}')
    run_jobs()
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with CaptureQueriesContext(connection) as queries:
        response = client.get(f"/jobs/{job.public_id}/")
    progress = {"done": 1, "total": 2, "note": "rows", "data": {"skipped": 1}}
    assert response.json() == {"state": "completed", "progress": progress}
    assert len(queries) == 1
    assert "no-store" in response["Cache-Control"]


def test_a_failed_job_shows_no_error(db, client):
    job = fail.using(max_attempts=1).enqueue()
    run_jobs()
    assert client.get(f"/jobs/{job.public_id}/").json() == {"state": "dead", "progress": None}


def test_what_celery_keeps_in_the_progress_is_not_shown(db, client):
    job = with_progress(None, None, "STARTED", celery="unmasked")
    assert "unmasked" not in client.get(f"/jobs/{job.public_id}/").text + bar(job)


def test_a_wrong_id_gets_the_same_answer_whether_or_not_its_job_exists(db, client):
    job = echo.enqueue()
    for wrong in (job.id, f"{job.id}-{'a' * 32}", f"{job.id + 1}-{'a' * 32}", "%00"):
        response = client.get(f"/jobs/{wrong}/")
        assert (response.status_code, response.json()) == (404, {"state": None, "progress": None})
        assert "no-store" in response["Cache-Control"]


def test_only_the_numbers_that_people_read_are_localised(db, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    with translation.override("de"):
        html = bar(with_progress(1234.5, 5000))
    assert 'value="1234.5" max="5000.0"' in html
    assert ">1.234,5 / 5.000<" in html


@pytest.mark.parametrize("total", [None, 0])
def test_without_a_total_the_bar_has_no_value(db, total):
    assert '<progress aria-label="Progress"></progress>' in bar(with_progress(3, total))


def test_a_pruned_job_that_was_found_by_its_key_shows_as_done(db):
    echo.using(key="once").enqueue()
    run_jobs()
    list(prune.prune(0))
    assert 'role="status">Done<' in bar(echo.using(key="once").enqueue())


def test_a_template_can_reword_the_bar(db):
    assert 'role="status">Wartet &lt;<' in bar(echo.enqueue(), "waiting=word", word="Wartet <")


def test_a_nonce_is_given_or_found_although_it_is_false_until_it_is_read(db):
    class Unread(SimpleLazyObject):
        def __bool__(self):
            return False

    job = echo.enqueue()
    assert ' nonce="abc"' in bar(job, csp_nonce=Unread(lambda: "abc"))
    assert ' nonce="xyz"' in bar(job, 'nonce="xyz"')
    assert "nonce" not in bar(job)


def test_each_mistake_with_the_tag_says_what_to_do(db, settings):
    job = echo.enqueue()
    with pytest.raises(TypeError, match=r"takes a Job, not a str.*get_job.*django\.tasks"):
        bar(job.public_id)
    with pytest.raises(TypeError, match="no keyword 'lable'; it has nonce, label"):
        bar(job, 'lable="Export"')
    settings.ROOT_URLCONF = "tests.support.urls"
    with pytest.raises(ImproperlyConfigured, match=r'include\("queueops.status_urls"\)'):
        bar(job)
