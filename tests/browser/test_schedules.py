import re

from playwright.sync_api import expect

from queueops.models import StoredSchedule


def test_the_next_runs_follow_the_typing_and_only_the_button_saves(tab):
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
        page.keyboard.press("Enter")
    expect(page.locator("form.htmx-request")).to_have_count(0)
    assert not StoredSchedule.objects.exists() and not any("private" in url for url in sent)

    page.get_by_label("Time zone").fill("Asia/Seoul")
    expect(page.locator("#preview")).to_contain_text("09:00:00 KST")
    page.get_by_role("button", name="Create").click()
    expect(page.locator("#list")).to_contain_text('echo(value="private")')
    assert StoredSchedule.objects.get().timezone == "Asia/Seoul"
