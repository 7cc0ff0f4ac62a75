import re

import pytest
from playwright.sync_api import expect

import queueops
from queueops.models import Job, StoredSchedule
from queueops.testing import tick
from tests.support.shop.tasks import echo


@pytest.mark.slow
def test_the_next_runs_follow_the_typing_and_enter_saves(tab):
    page = tab.open("schedules/")
    page.get_by_role("link", name="New schedule").click()
    sent = []
    page.on("request", lambda request: sent.append(request.url))
    page.get_by_label("Name").fill("digest:7")
    page.get_by_label("Task").select_option("echo")
    page.get_by_label("Arguments", exact=True).fill('{"value": "private"}')
    page.get_by_label("Cron").fill("0 9 * *")
    expect(page.locator("#preview")).to_contain_text("is not valid")
    page.get_by_label("Cron").fill("0 9 * * 1")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(page.locator("#preview li")).to_have_text([re.compile("Mon .* 09:00:00 JST")] * 3)
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.get_by_role("button", name="Preview").click()
    expect(page.locator("form.htmx-request")).to_have_count(0)
    assert not StoredSchedule.objects.exists() and not any("private" in url for url in sent)

    page.get_by_label("Time zone").fill("Asia/Seoul")
    expect(page.locator("#preview")).to_contain_text("09:00:00 KST")
    page.get_by_label("Time zone").press("Enter")
    expect(page.locator("#list")).to_contain_text('echo(value="private")')
    assert StoredSchedule.objects.get().timezone == "Asia/Seoul"


def test_a_refresh_does_not_aim_an_open_form_at_what_has_changed_behind_it(tab):
    queueops.schedule("invoice", echo.prepare(1), every=3600)
    page = tab.open("schedules/")
    page.get_by_text("Run now…").click()
    tick("invoice")
    tab.poll()
    expect(page.locator("#list .badge.ready")).to_be_attached()
    page.get_by_role("button", name="Enqueue it").click()
    expect(page.locator("#notice")).to_contain_text("has run since")
    assert Job.objects.count() == 1
    page.get_by_role("button", name="Enqueue it").click()  # The operator has now been told.
    expect(page.locator("#notice")).to_contain_text("Enqueued echo")

    page.get_by_text("Delete…").click()
    queueops.schedule("invoice", echo.prepare(2), every=3600)
    tab.poll()
    expect(page.locator("#list")).to_contain_text("echo(2)")
    page.get_by_role("button", name="Delete this schedule").click()
    expect(page.locator("#notice")).to_contain_text("has been changed")
    assert StoredSchedule.objects.exists()


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1366, 650), (375, 667)])
@pytest.mark.parametrize("path", ["schedules/edit/?task=echo&every=60", "enqueue/?task=echo"])
def test_the_error_of_a_refused_form_is_in_view_and_has_the_focus(tab, size, path):
    tab.page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    page = tab.open(path)
    if "schedules" in path:
        page.get_by_label("Name").fill("digest")
    for arguments, said in (("{oops", "This is not JSON"), ('{"colour": 1}', "do not fit")):
        page.get_by_label("Arguments", exact=True).fill(arguments)
        page.locator("form.measure .button.primary").click()
        expect(page.locator("#form-errors")).to_contain_text(said)
        expect(page.locator("#form-errors")).to_be_focused()
        expect(page.locator("#form-errors")).to_be_in_viewport(ratio=0.99)
    page.get_by_role("link", name="Workers").click()
    expect(page.locator("h1")).to_have_text("Workers")
