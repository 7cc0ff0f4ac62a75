"""The dashboard in Chromium, mounted under a sub-path and behind a strict Content-Security-Policy."""

import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.test.testcases import LiveServerThread

from tests.dashboard.situations import client_with
from tests.support.servers import HOST

PREFIX = "/ops"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'"
)


def mounted(application):
    def serve(environ, start_response):
        environ["SCRIPT_NAME"], environ["PATH_INFO"] = PREFIX, environ["PATH_INFO"].removeprefix(PREFIX)
        policy = ("Content-Security-Policy", POLICY)
        return application(environ, lambda status, headers: start_response(status, [*headers, policy]))

    return StaticFilesHandler(serve)


class Tab:
    def __init__(self, page, root):
        self.page, self.root, self.errors = page, root, []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def open(self, path=""):
        self.page.goto(self.root + path)
        return self.page

    def poll(self):
        """Refresh now rather than at the next tick, and wait until the answer is in the page."""
        self.page.evaluate(
            """() => new Promise((done) => {
                const next = (event, then) => addEventListener(event, () => then(), {once: true});
                next("htmx:beforeSend", () => next("htmx:afterSwap", done));
                htmx.trigger("#poll", "wake");
            })"""
        )


@pytest.fixture
def tab(db, page, settings):
    """Logged in as an operator. The test fails if the console shows an error, which a CSP violation is."""
    settings.STATIC_URL = f"{PREFIX}/static/"
    settings.ROOT_URLCONF = "tests.dashboard.bare_urls"
    server = LiveServerThread(HOST, mounted)
    server.daemon = True
    server.start()
    server.is_ready.wait()
    tab = Tab(page, f"http://{HOST}:{server.port}{PREFIX}/deep/down/")
    session = client_with("view_job", "operate_job", "add_job").cookies[settings.SESSION_COOKIE_NAME]
    page.context.add_cookies([{"name": session.key, "value": session.value, "domain": HOST, "path": "/"}])
    yield tab
    errors = list(tab.errors)
    page.close()
    server.terminate()
    assert errors == []
