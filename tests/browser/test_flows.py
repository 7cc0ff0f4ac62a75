"""What an operator does, click by click."""

import re

import pytest
from playwright.sync_api import expect

import queueops
from queueops.dashboard import bulk_runner
from queueops.models import Job, Step
from queueops.store.operator import bulk_actions, queues
from tests.dashboard.situations import failed, lost_inside
from tests.support.jobs import where


def test_a_search_keeps_its_text_and_times_when_it_is_narrowed_and_can_be_cleared(tab):
    queueops.enqueue("echo", {"value": "needle"})
    queueops.enqueue("echo", {"value": "hay"})
    page = tab.open("jobs/?q=needle&since=2h")
    page.get_by_label("Task").select_option("echo")
    expect(page).to_have_url(re.compile("q=needle.*task=echo.*since=2h"))
    expect(page.locator(".row")).to_have_count(1)
    page.get_by_role("link", name="Clear").click()
    expect(page.locator(".row")).to_have_count(2)


def test_log_in_see_a_lease_and_watch_a_requeued_dead_letter_run_without_a_reload(tab, workers, tmp_path):
    (dead,) = failed()
    queueops.enqueue("hold", {"until": str(tmp_path / "never")})
    workers.start()
    tab.page.context.clear_cookies()
    page = tab.open("leases/")
    page.get_by_label("Username").fill("olga")
    page.get_by_label("Password").fill("pass")
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_text(re.compile(r"Lease: \d+ s left"))).to_be_visible()
    page.get_by_role("link", name="Dead letters").click()
    page.get_by_role("link", name=f"echo #{dead}").click()
    page.get_by_label("Note").fill("provider is back")
    page.evaluate("window.sameDocument = true")
    page.get_by_role("button", name="Requeue").click()
    expect(page.locator("#notice")).to_contain_text(f"Requeued job {dead}")
    expect(page.locator("#band .badge")).to_have_text("completed")
    expect(page.locator("#timeline")).to_contain_text("provider is back")
    assert page.evaluate("window.sameDocument")


@pytest.mark.slow
def test_one_cause_is_requeued_from_the_overview_in_three_clicks_and_in_parts(tab, monkeypatch):
    monkeypatch.setattr(bulk_runner, "REQUEST_SECONDS", 0)
    monkeypatch.setattr(bulk_actions, "PART_SIZE", 2)
    failed(7, ConnectionError("down"))
    failed(1, OSError("another cause"))
    page = tab.open()
    expect(page.locator(".plot canvas")).to_have_count(3)
    page.get_by_role("link", name="New failure: ConnectionError").click()
    page.get_by_role("link", name="Requeue all").click()
    page.get_by_role("button", name="Requeue 7 jobs").click()
    expect(page.get_by_role("heading", name="7 jobs requeued", exact=True)).to_be_visible()
    assert Job.objects.filter(state="dead").count() == 1


@pytest.mark.slow
def test_a_refused_answer_keeps_what_was_typed_and_can_be_confirmed(tab):
    job = Job(id=lost_inside("charge", verdict="unknown").job_id)
    page = tab.open(f"jobs/{job.id}/")
    expect(page.get_by_label("The former owner")).to_be_hidden()
    page.get_by_label("It did not happen").check()
    page.get_by_label("Note").fill("not in the ledger")
    page.get_by_role("button", name="Resolve").click()
    expect(page.locator("#notice")).to_contain_text("may still be inside")
    page.get_by_label("The former owner").check()
    page.get_by_role("button", name="Resolve").click()
    expect(page.locator("#timeline")).to_contain_text("not in the ledger")
    assert (where(job), Step.objects.count()) == ("ready", 0)


def test_a_queue_is_paused_and_resumed(tab):
    queueops.enqueue("echo")
    page = tab.open("queues/")
    card = page.locator("section", has=page.get_by_role("link", name="default", exact=True))
    card.get_by_text("Pause…").click()
    card.get_by_label("Reason").fill("deploy")
    card.get_by_role("button", name="Pause this queue").click()
    expect(page.get_by_text("Paused by olga")).to_contain_text("deploy")
    page.get_by_role("button", name="Resume").click()
    expect(card.get_by_text("Pause…")).to_be_visible()
    assert not queues.paused()


@pytest.mark.slow
def test_the_keyboard_reaches_pages_rows_search_and_the_theme(tab):
    older, _ = failed(2)
    page = tab.open("audit/")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Keyboard shortcuts")
    page.keyboard.press("Escape")
    with page.expect_navigation():
        page.keyboard.type("tgj")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.keyboard.type("jjx/gq")
    expect(page.get_by_label(f"Select job {older}")).to_be_checked()
    expect(page.get_by_label("Search")).to_have_value("gq")
    page.get_by_role("button", name="Requeue").click()
    expect(page.get_by_role("heading", name="Requeue 1 job?")).to_be_visible()


def test_a_key_pressed_just_as_the_shortcuts_close_is_not_lost(tab):
    page = tab.open("audit/")
    page.keyboard.press("?")
    # In one script, because the browser moves the focus out of a closed dialog only when it next draws.
    page.evaluate(
        """() => {
            document.querySelector("dialog").close();
            document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key: "t", bubbles: true}));
        }"""
    )
    assert page.locator("html").get_attribute("data-theme") == "dark"


@pytest.mark.slow
def test_it_works_with_javascript_off(tab, browser):
    first, *_ = failed(3)
    with browser.new_context(java_script_enabled=False, storage_state=tab.page.context.storage_state()) as context:
        page = context.new_page()
        page.goto(tab.root)
        expect(page.get_by_text("0 completed, 0 retried, 0 quarantined, 3 dead")).to_be_visible()
        page.get_by_role("link", name="Dead letters").click()
        page.locator(f"#job-{first}").get_by_role("button", name="Requeue").click()
        expect(page.locator("#notice")).to_contain_text(f"Requeued job {first}")
        page.get_by_label("Which jobs").select_option("matching")
        page.locator("#bulk").get_by_role("button", name="Discard").click()
        page.get_by_role("button", name="Discard 2 jobs").click()
        expect(page.get_by_role("heading", name="2 jobs discarded")).to_be_visible()


def test_the_whole_of_an_audit_entry_fits_a_phone(tab):
    queueops.pause("mail", actor="a.very.long.name.of.an.operator@operations.shop.example", reason="it is down " * 9)
    tab.page.set_viewport_size({"width": 375, "height": 700})
    page = tab.open("audit/")
    for cell in page.locator("tbody tr > *").all():
        expect(cell).to_be_in_viewport(ratio=0.99)
    assert page.locator("tbody tr > *").count() == 5
