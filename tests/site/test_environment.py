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
        ("URL", "https://jobs.example.com:https", "must look like https://"),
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


@pytest.mark.parametrize(
    ("url", "origin", "host"),
    [
        ("https://jobs.example.com:443", "https://jobs.example.com", "jobs.example.com"),
        ("http://jobs.example.com:80/", "http://jobs.example.com", "jobs.example.com"),
        ("HTTPS://Jobs.Example.com:8443\n", "https://jobs.example.com:8443", "jobs.example.com"),
        ("https://bücher.example", "https://xn--bcher-kva.example", "xn--bcher-kva.example"),
        ("https://[fd00::1]:443", "https://[fd00::1]", "[fd00::1]"),
    ],
)
def test_the_public_address_is_trusted_as_a_browser_spells_it(load, url, origin, host):
    settings = load(URL=url)
    assert (settings["CSRF_TRUSTED_ORIGINS"], settings["ALLOWED_HOSTS"][-1]) == ([origin], host)


@pytest.fixture
def mysql_options(load, monkeypatch):
    monkeypatch.setitem(environment.DRIVERS, "mysql", ("os", "mysql"))  # Reading a URL needs no driver.
    return lambda query: load(DATABASE_URL=f"mysql://ann@db/jobs?{query}")["DATABASES"]["default"]["OPTIONS"]


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("ssl-mode=REQUIRED", {"ssl_mode": "REQUIRED"}),
        ("sslMode=verify_identity", {"ssl_mode": "VERIFY_IDENTITY"}),
        ("sslmode=require&read-timeout=5", {"ssl_mode": "REQUIRED", "read_timeout": 5}),
        ("ssl-ca=/ca&ssl-cert=/cert&ssl_key=/key", {"ssl": {"ca": "/ca", "cert": "/cert", "key": "/key"}}),
        ("ssl=true&charset=utf8mb4", {"ssl": True, "charset": "utf8mb4"}),
    ],
)
def test_the_options_of_a_mysql_url_reach_the_driver_under_its_own_names(mysql_options, query, options):
    assert mysql_options(query) == {"connect_timeout": 10, **options}


@pytest.mark.parametrize(
    ("query", "message"), [("reconnect=hunter2", "'reconnect'.*Remove it"), ("ssl-mode=on", "'on'.*VERIFY_IDENTITY")]
)
def test_an_option_that_the_mysql_driver_lacks_is_named(mysql_options, query, message):
    with pytest.raises(ImproperlyConfigured, match=f"QUEUEOPS_DATABASE_URL.*{message}") as refusal:
        mysql_options(query)
    assert "hunter2" not in str(refusal.value)


def test_a_url_that_asks_for_a_pool_gets_no_persistent_connections(load):
    assert load(DATABASE_URL="postgres://db/jobs?pool=true")["DATABASES"]["default"]["CONN_MAX_AGE"] == 0
