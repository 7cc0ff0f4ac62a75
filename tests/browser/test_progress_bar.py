"""`{% job_progress %}` for a visitor who is not logged in, behind a strict Content-Security-Policy."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import queueops
from queueops.models import Job
from tests.progress import handlers
from tests.store.puppet import Puppet, save_output
from tests.support.shop.tasks import echo

MARKUP = '<img src=x onerror="alert(1)">'
LISTEN = """
    window.ended = [];
    window.violations = [];
    addEventListener("queueops:ended", (event) => ended.push(event.detail));
    addEventListener("queueops:progress", (event) => window.latest = event.detail);
    addEventListener("securitypolicyviolation", (event) => violations.push(event.violatedDirective));
"""


@pytest.fixture
def visit(settings, site_url, page):
    settings.ROOT_URLCONF = "tests.progress.urls"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    errors = []
    page.add_init_script(LISTEN)
    page.on("pageerror", lambda error: errors.append(str(error)))

    def visit(*jobs, query="", page=page):
        page.goto(f"{site_url}/bars/?{query}" + "".join(f"&job={job.public_id}" for job in jobs))
        return page.locator("queueops-progress").all()

    yield visit
    assert errors + page.evaluate("window.violations || []") == []


def endings(page, count=1):
    while len(page.evaluate("ended")) < count:
        page.evaluate("new Promise(requestAnimationFrame)")
    return [(each["publicId"], each["state"]) for each in page.evaluate("ended")]


@pytest.mark.slow_on_servers
def test_a_visitor_watches_their_job_to_its_end_and_learns_nothing_of_another(
    database, workers, board, visit, page, site_url
):
    requests = [handlers.export.prepare("mine", MARKUP, password="hunter2-hunter2"), handlers.export.prepare("theirs")]
    mine, theirs = (Job.objects.get(id=job_id) for job_id in queueops.enqueue_many(requests))
    (bar,) = visit(mine)
    expect(bar.get_by_role("status")).to_have_text("Waiting")

    workers.start(tasks=[handlers.__name__])
    expect(bar).to_have_text(f"Working 1,234.5 / 5,000 {MARKUP}", use_inner_text=True)
    board.open("mine goes on")
    expect(bar.get_by_role("progressbar", name="Export")).to_have_attribute("value", "4000")
    assert page.evaluate("[latest.progress.data, ended]") == [{"skipped": 2}, []]
    board.open("mine ends")
    assert endings(page) == [(mine.public_id, "completed")]
    expect(bar).to_have_text(f"Done 5,000 / 5,000 {MARKUP}", use_inner_text=True)

    seen = page.content() + page.request.get(f"{site_url}/jobs/{mine.public_id}/").text()
    assert [word for word in ("hunter2", "the result", "mine", theirs.public_id) if word in seen] == []
    for guess in (theirs.id, f"{theirs.id}-{mine.public_id.partition('-')[2]}"):
        answer = page.request.get(f"{site_url}/jobs/{guess}/")
        assert (answer.status, answer.json()) == (404, {"state": None, "progress": None})


def test_several_bars_under_a_nonce_each_tell_once_how_their_job_ended(visit, page):
    dead, deleted = echo.using(max_attempts=1).enqueue(), echo.using(run_after=60).enqueue()
    cancelled_before = queueops.cancel(echo.enqueue().id)
    bars = visit(dead, deleted, cancelled_before, query="nonce")
    Puppet().work("error")
    deleted.delete()
    wanted = {dead.public_id: "dead", deleted.public_id: "gone", cancelled_before.public_id: "cancelled"}
    assert sorted(endings(page, 3)) == sorted(wanted.items())
    assert [bar.inner_text().strip() for bar in bars] == ["Failed", "No longer available", "Cancelled"]


@pytest.mark.slow
def test_the_bar_goes_on_through_polls_that_fail(visit, page):
    failures = [
        lambda route: route.abort(),
        lambda route: route.fulfill(status=404, json={"detail": "from a proxy"}),
        lambda route: route.fulfill(status=200, body="<h1>Log in to this network</h1>"),
        lambda route: route.fulfill(status=503, json={"state": "dead"}),
    ]
    page.route("**/jobs/*/", lambda route: failures.pop(0)(route) if failures else route.continue_())
    job = echo.enqueue()
    (bar,) = visit(job)
    Puppet().work()
    expect(bar.get_by_role("status")).to_have_text("Reconnecting")
    assert endings(page) == [(job.public_id, "completed")]
    expect(bar.get_by_role("status")).to_have_text("Done")


def test_the_numbers_are_in_the_pages_language_with_and_without_javascript(visit, browser, settings):
    settings.LANGUAGE_CODE, settings.USE_THOUSAND_SEPARATOR = "de", True
    job = echo.enqueue()
    claim = Puppet().claim_one()
    with browser.new_context(java_script_enabled=False) as without_scripts:
        (live,) = visit(job)
        (still,) = visit(job, page=without_scripts.new_page())
        save_output(claim, "", {"done": 1234.5, "total": 5000, "note": MARKUP})
        still.get_by_role("link", name="Refresh").click()
        for bar in (live, still):
            expect(bar.locator(".queueops-amount")).to_have_text("1.234,5 / 5.000")
            expect(bar.locator(".queueops-note")).to_have_text(MARKUP)
            expect(bar.locator("progress")).to_have_attribute("value", "1234.5")


@pytest.mark.parametrize("language", ["es", "fa", "fr"])
def test_a_poll_writes_numbers_as_the_page_did(visit, page, settings, language):
    settings.LANGUAGE_CODE = language
    job, worker = echo.enqueue(), Puppet()
    claim = worker.claim_one()
    save_output(claim, "", {"done": 1234.567, "total": 5_000_000, "note": ""})
    (bar,) = visit(job)
    at_first = bar.locator(".queueops-amount").text_content()
    worker.settle(claim)
    endings(page)
    assert bar.locator(".queueops-amount").text_content() == at_first


def test_a_bar_that_is_morphed_into_that_of_another_job_follows_that_job(visit, page):
    first, second = queueops.cancel(echo.enqueue().id), echo.enqueue()
    (other,) = visit(second)
    setup = other.get_attribute("data-setup")
    (bar,) = visit(first)
    endings(page)
    bar.evaluate("(bar, setup) => (bar.dataset.setup = setup)", setup)
    Puppet().work()
    expect(bar.get_by_role("status")).to_have_text("Done")
    assert endings(page, 2) == [(first.public_id, "cancelled"), (second.public_id, "completed")]


@pytest.mark.slow
def test_the_bar_passes_axe(visit, page):
    visit(echo.enqueue(), queueops.cancel(echo.enqueue().id))
    assert Axe().run(page).response["violations"] == []
    page.evaluate("violations.length = 0")  # Those of axe's own.
