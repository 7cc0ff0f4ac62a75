"""A refresh must never get in the operator's way."""

import re

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

import queueops
from tests.dashboard.situations import enqueue_many, failed, lost_inside
from tests.store.puppet import Puppet, expire, mark, recover

# Whether the next poll that falls due is sent.
SENDS = """() => new Promise((done) => {
    addEventListener("htmx:beforeRequest", (event) => done(!event.defaultPrevented), {once: true});
    htmx.trigger("#poll", "wake");
})"""


def test_selection_focus_scroll_and_open_panels_stay(tab):
    ids = failed(15)
    page = tab.open("dead/")
    page.get_by_text("Latest traceback").click()
    box = page.get_by_label(f"Select job {ids[0]}", exact=True)
    box.check()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0
    (newest,) = failed()  # It pushes the selected row off the page.
    tab.poll()
    expect(page.locator(f"#job-{newest}")).to_be_attached()
    expect(box).to_be_checked()
    expect(box).to_be_focused()
    expect(page.locator(f"#job-{ids[0]}")).to_have_class("row kept")
    expect(page.locator("#causes details")).to_have_attribute("open", "")
    expect(page.get_by_label("Which jobs")).to_contain_text("1 selected")
    assert abs(page.evaluate("scrollY") - scrolled) < 100  # The browser may follow the row as it moves down.


def test_half_typed_filters_stay(tab):
    page = tab.open("jobs/")
    page.get_by_label("Changed from").fill("2")
    page.get_by_label("Search").fill("half")
    enqueue_many(1)
    tab.poll()
    expect(page.locator(".row")).to_have_count(1)
    expect(page.get_by_label("Changed from")).to_have_value("2")
    expect(page.get_by_label("Search")).to_have_value("half")


def test_a_half_written_answer_stays_but_is_not_carried_over_to_a_later_quarantine(tab):
    job_id = lost_inside("charge").job_id
    page = tab.open(f"jobs/{job_id}/")
    page.get_by_label("It happened").check()
    page.get_by_label("Note").fill("saw it")
    tab.poll()
    expect(page.get_by_label("It happened")).to_be_checked()
    expect(page.get_by_label("Note")).to_have_value("saw it")
    page.locator("#live").click()
    queueops.requeue(job_id, happened=False)
    again = Puppet().claim_one()
    mark(again, "start", "charge")
    expire(again)
    recover("dead")
    page.locator("#live").click()
    tab.poll()
    expect(page.get_by_label("It happened")).not_to_be_checked()
    expect(page.get_by_label("Note")).to_have_value("")


def test_a_note_outlasts_a_colleagues_answer_and_its_keys_fire_no_shortcut(tab):
    job_id = lost_inside("charge").job_id
    page = tab.open(f"jobs/{job_id}/")
    expect(page.locator("#overtaken")).to_be_hidden()
    page.get_by_label("Note").press_sequentially("the led")
    queueops.requeue(job_id, happened=True, actor="ana", note="it is in the ledger")
    tab.poll()
    page.keyboard.type("ger shows nothing?")
    expect(page.get_by_label("What you had written")).to_have_value("the ledger shows nothing?")
    expect(page.locator("#overtaken")).to_contain_text(re.compile("it happened.*ana.*it is in the ledger", re.S))
    tab.poll()
    expect(page.get_by_label("What you had written")).to_have_value("the ledger shows nothing?")
    expect(page).to_have_url(re.compile(f"/jobs/{job_id}/$"))


def test_a_note_outlasts_a_late_outcome(tab):
    claim = lost_inside("charge", verdict="unknown")
    page = tab.open(f"jobs/{claim.job_id}/")
    page.get_by_label("It did not happen").check()
    page.get_by_label("I have made sure").check()
    page.get_by_label("Note").press_sequentially("the led")
    mark(claim, "finish", "charge", '"ch_9"')
    tab.poll()
    page.keyboard.type("ger")
    expect(page.get_by_label("Note")).to_have_value("the ledger")
    expect(page.get_by_label("this would do it twice")).to_be_visible()
    expect(page.get_by_label("this would do it twice")).not_to_be_checked()


def test_polling_rests_in_a_hidden_tab_and_while_text_is_selected(tab):
    page = tab.open("audit/")
    assert page.evaluate(SENDS)
    page.get_by_role("heading", name="Audit").select_text()
    assert not page.evaluate(SENDS)
    expect(page.locator("#live")).to_have_text("Paused")
    page.evaluate("getSelection().removeAllRanges()")
    assert page.evaluate(SENDS)
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    assert not page.evaluate(SENDS)


def test_a_banner_shows_while_the_server_is_unreachable(tab):
    (job_id,) = failed()
    page = tab.open("dead/")
    page.context.set_offline(True)
    page.locator(f"#job-{job_id}").get_by_role("button", name="Requeue").click()
    expect(page.locator("#notice")).to_contain_text("Check whether your action took effect")
    expect(page.locator("#banner")).to_contain_text("The server cannot be reached")
    expect(page.locator("#banner")).to_be_visible()
    expect(page.locator("#live")).to_have_text("Offline")
    page.context.set_offline(False)
    tab.poll()
    expect(page.locator("#banner")).to_be_hidden()
    tab.errors.clear()  # The browser reports each failed request.


def test_an_expired_login_leads_to_the_login_page_and_not_into_the_dashboard(tab):
    page = tab.open("dead/")
    Session.objects.all().delete()
    expect(page).to_have_url(re.compile(r"/ops/deep/down/sign-in/\?next=/ops/deep/down/dead/"))
    expect(page.locator(".sidebar")).to_have_count(0)
