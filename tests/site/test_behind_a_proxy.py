"""`serve` behind a proxy that ends TLS. The requests are those that such a proxy passes on."""

import contextlib
import re
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest

from tests.support.waiting import DEADLINE

pytestmark = pytest.mark.slow

PUBLIC = {"Host": "jobs.example.com", "Origin": "https://jobs.example.com"}


def ask(server, path, headers, form=None):
    """One request, whose redirect is not followed."""
    with contextlib.closing(HTTPConnection(server.url.removeprefix("http://"), timeout=DEADLINE)) as connection:
        headers = {**headers, "Content-Type": "application/x-www-form-urlencoded"}
        connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def log_in(server, headers):
    """The status and the destination of the answer to the login form."""
    status, answer, page = ask(server, "/login/", headers)
    assert status == 200, answer
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page)[1]
    form = {"username": "operator", "password": server.password, "csrfmiddlewaretoken": token}
    status, answer, _ = ask(server, "/login/", {**headers, "Cookie": answer["Set-Cookie"].split(";")[0]}, form)
    return status, answer["Location"]


def serve_with(site, *lines, **env):
    lines = ["from queueops.site.settings import *", "SECURE_SSL_REDIRECT = True", *lines]
    (site.directory / "mine.py").write_text("\n".join(lines))
    return site.serve("--no-worker", DJANGO_SETTINGS_MODULE="mine", PYTHONPATH=str(site.directory), **env)


def test_an_https_address_is_enough_to_log_in_whatever_the_proxy_passes_on(site):
    server = serve_with(site, QUEUEOPS_URL="https://jobs.example.com:443")
    assert log_in(server, PUBLIC) == (302, "/")
    assert log_in(server, {"Origin": PUBLIC["Origin"]}) == (302, "/"), "the proxy may send its own Host"
    assert log_in(server, {"Origin": server.url}) == (302, "/"), "the local address still works"
    assert log_in(server, {**PUBLIC, "Origin": "https://elsewhere.example"}) == (403, None)


def test_djangos_own_proxy_settings_see_the_proxys_headers(site):
    server = serve_with(
        site,
        "SECURE_PROXY_SSL_HEADER = ('HTTP_X_FORWARDED_PROTO', 'https')",
        "USE_X_FORWARDED_HOST = True",
        "ALLOWED_HOSTS = ['jobs.example.com']",
    )
    forwarded = {"X-Forwarded-Host": PUBLIC["Host"], "Origin": PUBLIC["Origin"]}
    assert log_in(server, {**forwarded, "X-Forwarded-Proto": "https"}) == (302, "/")
    status, answer, _ = ask(server, "/login/", {**forwarded, "X-Forwarded-Proto": "http"})
    assert (status, answer["Location"]) == (301, "https://jobs.example.com/login/")
