import sqlite3

import pytest
from django.core import checks

from queueops.rules.sqlite_options import fixes_wal_reset
from tests.support.databases import connected_to

SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}


def found(**options):
    return {message.id: message.msg for message in checks.run_checks(tags=["queueops"], **options)}


class Router:
    def __init__(self, alias, migrate=True):
        self.alias, self.migrate = alias, migrate

    def db_for_write(self, model, **hints):
        return self.alias if model._meta.app_label == "queueops" else None

    def allow_migrate(self, db, app_label, model_name=None, **hints):
        return self.migrate or model_name == "job"


def test_a_project_with_djangos_default_settings_gets_no_message(sqlite):
    assert checks.run_checks() == []


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"LEESE": 10}, "unknown key 'LEESE'; did you mean 'LEASE'?"),
        ({"LEASE": "soon"}, "QUEUEOPS['LEASE'] must be a number of seconds"),
        ({"LEASE": 5, "HEARTBEAT": 5}, "must be shorter than"),
        ([], "must be a dict"),
    ],
)
def test_a_bad_setting_is_an_error_that_names_it(settings, given, said):
    settings.QUEUEOPS = given
    assert said in found()["queueops.E001"]


def test_a_missing_django_htmx_is_an_error(settings):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "django_htmx"]
    assert list(found()) == ["queueops.E002"]


def test_a_queue_on_another_alias_is_a_warning(settings):
    settings.DATABASE_ROUTERS = [Router("queue")]
    with connected_to(SQLITE, "queue"):
        assert "does not commit or roll back" in found()["queueops.W001"]


def test_a_router_that_names_no_database_or_splits_the_tables_is_an_error(settings):
    settings.DATABASE_ROUTERS = [Router("nowhere")]
    assert list(found(include_deployment_checks=True)) == ["queueops.E003"]
    settings.DATABASE_ROUTERS = [Router("default", migrate=False)]
    assert list(found()) == ["queueops.E004"]


def test_a_project_without_a_database_can_still_run_commands():
    with connected_to({"ENGINE": "django.db.backends.dummy"}):
        assert found(include_deployment_checks=True) == {}


@pytest.mark.parametrize(
    ("version", "options", "expected"),
    [
        ((3, 40, 1), {}, []),
        ((3, 40, 1), {"init_command": "pragma journal_mode = wal;"}, ["queueops.W002"]),
        ((3, 51, 3), {}, ["queueops.W003"]),
        ((3, 51, 3), {"init_command": "pragma journal_mode = wal;"}, []),
        ((3, 40, 1), {"transaction_mode": "DEFERRED"}, ["queueops.W004"]),
    ],
)
def test_deployment_checks_advise_wal_mode_only_where_it_is_safe(monkeypatch, version, options, expected):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    with connected_to(SQLITE | {"OPTIONS": options}):
        assert list(found(include_deployment_checks=True)) == expected


def test_the_wal_reset_fix_is_known_in_its_backports_too():
    assert all(map(fixes_wal_reset, [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]))
    assert not any(map(fixes_wal_reset, [(3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 2)]))
