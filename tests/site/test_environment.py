import os
import re
import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

from queueops.site import environment


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Read the site's settings afresh, with only these variables set."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("QUEUEOPS_")]:
        monkeypatch.delenv(name)

    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"QUEUEOPS_{name}", value)
        return runpy.run_path(environment.__file__.replace("environment.py", "settings.py"))

    return load


def test_importing_the_settings_writes_nothing(load, tmp_path):
    settings = load()
    assert settings["DATABASES"]["default"]["NAME"] == str(tmp_path / ".queueops/queue.sqlite3")
    assert settings["DEBUG"] is False
    assert list(tmp_path.iterdir()) == []


def test_the_demo_never_uses_the_real_database_or_the_real_tasks(load, tmp_path):
    settings = load(DEMO="1", DATABASE_URL="postgres://db/production", TASKS="billing")
    assert settings["DATABASES"]["default"]["NAME"] == str(tmp_path / ".queueops/demo.sqlite3")
    assert "billing" not in environment.task_modules()


def test_a_database_url_is_decoded(load, tmp_path):
    server = load(DATABASE_URL="postgresql://ann:p%2Fw@db:6432/jobs?sslmode=require")["DATABASES"]["default"]
    assert (server["PASSWORD"], server["PORT"], server["OPTIONS"]["sslmode"]) == ("p/w", 6432, "require")
    assert load(DATABASE_URL="sqlite:///my%20jobs.db")["DATABASES"]["default"]["NAME"] == str(tmp_path / "my jobs.db")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATABASE_URL", "jobs.db", "must look like postgres://"),
        ("DATABASE_URL", "redis://ann:hunter2@db/0", "must look like postgres://"),
        ("DATABASE_URL", "postgres://ann:hunter2#@db/jobs", "percent-encoded"),
        ("DATABASE_URL", "postgres://ann:hunter2@db", "names no database"),
        ("DATABASE_URL", "sqlite://:memory:", "in-memory"),
        ("DATABASE_URL", "sqlite://jobs.db", "sqlite:///relative/path"),
        ("SETTINGS", "LEASE=5", "must be a JSON object"),
        ("URL", "jobs.example.com", "must look like https://"),
        ("TIME_ZONE", "Paris", "such as Europe/Paris"),
    ],
)
def test_a_bad_variable_is_named_and_no_password_is_shown(load, name, value, message):
    with pytest.raises(ImproperlyConfigured, match=f"QUEUEOPS_{name}.*{re.escape(message)}") as refusal:
        load(**{name: value})
    assert "hunter2" not in str(refusal.value)


def test_a_missing_driver_names_the_extra_to_install(load, monkeypatch):
    monkeypatch.setitem(environment.DRIVERS, "mariadb", ("a_driver_that_is_not_installed", "mysql"))
    with pytest.raises(ImproperlyConfigured, match=re.escape("pip install 'queueops[mysql]'")):
        load(DATABASE_URL="mariadb://ann@db/jobs")


def test_a_public_https_address_is_allowed_and_gets_secure_cookies(load):
    settings = load(URL="https://jobs.example.com/")
    assert "jobs.example.com" in settings["ALLOWED_HOSTS"]
    assert settings["CSRF_TRUSTED_ORIGINS"] == ["https://jobs.example.com"]
    assert settings["SESSION_COOKIE_SECURE"] is True
