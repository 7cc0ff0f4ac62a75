"""The dashboard asks nothing of the project that includes it."""

import re

import pytest
from django.core.management import call_command
from django.db import connection
from django.test import Client

from queueops.models import Job
from tests.dashboard.situations import PAGES, busy_shop, failed, field, text, user_with


def visit_all(client, shop):
    return [text(client.get(f"/queue/{path}")) for path in (*shop.pages, "enqueue/")]


def test_a_fresh_project_logs_in_through_the_admin(db, django_user_model):
    django_user_model.objects.create_superuser("root", password="pass")
    client = Client()
    login = client.get("/queue/dead/").url
    assert "No dead letters" in text(client.post(login, {"username": "root", "password": "pass"}, follow=True))


@pytest.mark.parametrize("login_url", ["/accounts/login/", "no-such-name"])
def test_a_project_with_no_login_page_or_templates_gets_ours(db, settings, login_url):
    settings.ROOT_URLCONF, settings.LOGIN_URL, settings.TEMPLATES = "tests.dashboard.bare_urls", login_url, []
    user_with("view_job")
    client = Client()
    login = client.get("/deep/down/dead/").url
    assert "correct username" in text(client.post(login, {"username": "olga", "password": "wrong"}))
    assert "No dead letters" in text(client.post(login, {"username": "olga", "password": "pass"}, follow=True))


def test_our_login_page_is_no_way_around_the_projects_own(db, settings):
    settings.LOGIN_URL = "/sso/"
    user_with("view_job")
    client = Client()
    client.post("/queue/sign-in/", {"username": "olga", "password": "pass"})
    assert client.get("/queue/").url == "/sso/?next=/queue/"


def test_only_the_session_and_authentication_middleware_are_needed(operator, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "Session" in name or "Authentication" in name]
    (job_id,) = failed()
    assert "Requeued job" in text(operator.post(f"/queue/jobs/{job_id}/requeue/", follow=True))


def test_atomic_requests_hold_no_transaction_open(database, operator, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    (job_id,) = failed()
    inside = []

    def watch(execute, sql, *rest):
        if "django_session" in sql:
            inside.append(connection.in_atomic_block)
        return execute(sql, *rest)

    with connection.execute_wrapper(watch):
        assert "Requeued job" in text(operator.post(f"/queue/jobs/{job_id}/requeue/", follow=True))
    assert inside == [False, False]


def test_naive_times_and_another_time_zone_and_language_work(operator, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Kolkata"
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    shop = busy_shop()
    assert "Was due 1 h ago" in visit_all(operator, shop)[PAGES.index("schedules/")]
    assert "+05:30" in operator.get("/queue/jobs/?since=2020-01-01 03:00").text
    Job.objects.filter(id=shop.dead).update(id=1_234_567)
    page = operator.get("/queue/dead/")
    assert (field(page, "id"), "/jobs/1234567/" in page.text) == ("1234567", True)


def test_hashed_static_files_work(operator, settings, tmp_path):
    settings.STATIC_ROOT = tmp_path
    manifest = {"BACKEND": "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"}
    settings.STORAGES = settings.STORAGES | {"staticfiles": manifest}
    call_command("collectstatic", interactive=False, verbosity=0, ignore_patterns=["admin"])
    files = re.findall(r'"/static/([^"]+)"', operator.get("/queue/").text)
    assert len(files) > 6
    assert all(re.search(r"\.[0-9a-f]{12}\.", name) and (tmp_path / name).exists() for name in files)


CUSTOM_USER = """
import django, queueops
django.setup()
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.test import Client

call_command("migrate", run_syncdb=True, verbosity=0)
client = Client()
client.force_login(get_user_model().objects.create(email="ann@example.com", is_superuser=True))
job = queueops.enqueue("echo")
page = client.post(f"/deep/down/jobs/{job.id}/cancel/", follow=True)
assert "Cancelled by ann@example.com" in page.text, page.text
"""


def test_a_custom_user_model_works(workers, tmp_path, settings):
    apps = [app for app in settings.INSTALLED_APPS if app != "django.contrib.admin"]
    changed = {
        "INSTALLED_APPS": [*apps, "tests.dashboard.people"],
        "AUTH_USER_MODEL": "people.Person",
        "MIGRATION_MODULES": {"auth": None, "contenttypes": None},
        "ROOT_URLCONF": "tests.dashboard.bare_urls",
        "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}},
    }
    process = workers.python("-c", CUSTOM_USER, settings=changed)
    assert process.wait() == 0, process.output
