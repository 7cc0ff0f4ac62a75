"""Guessing passwords at our own login page."""

import pytest
from django.test import Client

from queueops.dashboard.shell import logins
from queueops.models import LoginTry
from tests.dashboard.situations import user_with
from tests.store.puppet import ago, at_once

STRANGER, HOME = "203.0.113.7", "198.51.100.1"


@pytest.fixture(autouse=True)
def project(db, settings):
    settings.ROOT_URLCONF = "tests.dashboard.bare_urls"
    user_with("view_job")


def log_in(password, address=STRANGER, name="olga", browser=None):
    form = {"username": name, "password": password}
    return (browser or Client()).post("/deep/down/sign-in/", form, REMOTE_ADDR=address).status_code


@pytest.mark.slow_on_servers
def test_a_stranger_is_slowed_down_and_locks_nobody_else_out(database):
    known = Client()
    assert log_in("pass", STRANGER, browser=known) == 302
    assert [log_in("wrong", name=name) for name in ("olga", "OLGA ") * 15] == [200] * 10 + [429] * 20
    assert (log_in("pass"), log_in("pass", HOME), log_in("pass", STRANGER, browser=known)) == (429, 302, 302)
    LoginTry.objects.update(at=ago(16 * 60))
    assert log_in("pass") == 302


def test_nor_can_he_try_many_accounts_or_clear_his_count_with_one_of_his_own(monkeypatch):
    monkeypatch.setattr(logins, "TRIES_FOR_ALL_ACCOUNTS", 3)
    tries = [log_in("wrong", f"2001:db8::{n}", f"user{n}") for n in (1, 2)] + [log_in("pass", "2001:db8::3")]
    assert tries + [log_in("wrong", f"2001:db8::{n}", f"user{n}") for n in (4, 5)] == [200, 200, 302, 200, 429]


@pytest.mark.slow
def test_tries_at_once_are_all_counted(database, monkeypatch):
    monkeypatch.setattr(logins, "TRIES_FOR_AN_ACCOUNT", 2)
    assert sorted(at_once(*[lambda: log_in("wrong")] * 5)) == [200, 200, 429, 429, 429]
