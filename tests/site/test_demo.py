import re

import pytest
from playwright.sync_api import expect

from tests.site.standalone import MANAGE
from tests.support.waiting import wait_until

TROUBLE = {
    ("shop.send_receipt", "completed", ""),
    ("shop.sales_report", "running", ""),
    ("shop.sync_stock", "scheduled", "error"),
    ("shop.reorder", "blocked", ""),
    ("shop.send_webhook", "completed", ""),
    ("shop.send_webhook", "blocked", ""),
    ("shop.send_webhook", "dead", "error"),
    ("shop.rebuild_search_index", "scheduled", ""),
    ("shop.print_label", "dead", "error"),
    ("shop.apply_coupon", "dead", "error"),
    ("shop.make_thumbnail", "dead", "timeout"),
    ("shop.refund", "quarantined", "permanent"),
    ("shop.charge_card", "quarantined", "uncertain"),
    ("shop.send_newsletter", "cancelled", ""),
    ("shop.book_courier", "blocked", "error"),
    ("shop.import_row", "completed", ""),
    ("shop.import_row", "dead", "error"),
    ("shop.summarise_import", "suspended", ""),
    ("shop.fulfil_order", "suspended", ""),
}


@pytest.mark.slow
def test_the_demo_really_produces_every_kind_of_trouble_in_a_database_of_its_own(site):
    server = site.serve("--demo", QUEUEOPS_DATABASE_URL="sqlite:///real.sqlite3")
    seen = set()

    def query(sql):
        return site.query(sql, "demo.sqlite3")

    def all_seen():
        seen.update(query("SELECT task, state, reason FROM queueops_job"))
        return seen >= TROUBLE

    wait_until(all_seen, interval=0.2)
    wait_until(lambda: query("SELECT 1 FROM queueops_job WHERE progress IS NOT NULL"))
    tables = ("log", "schedules", "pause", "audit", "rollup")
    wait_until(lambda: all(query(f"SELECT 1 FROM queueops_{table}") for table in tables))
    cut_off = query("SELECT note FROM queueops_event WHERE reason IN ('uncertain', 'crashed', 'interrupted')")
    [note] = [note for (note,) in cut_off if "The carrier did not answer" not in note]
    assert re.search("'charge' started and did not finish.*SIGKILL", note), "one payment died, and nothing with it"

    wait_until(lambda: query("SELECT 1 FROM queueops_step WHERE name = 'ship' AND result_json LIKE '%TRACK-%'"))
    wait_until(lambda: query("SELECT 1 FROM queueops_job WHERE awaits = 'approval' AND state = 'suspended'"))

    wait_until(lambda: query("SELECT 1 FROM queueops_breaker WHERE opened_at IS NOT NULL"))
    invoices = "SELECT 1 FROM queueops_job WHERE task = 'shop.render_invoice'"
    wait_until(lambda: query(f"{invoices} AND tenant != 'megacorp' AND state = 'completed'"))
    assert len(query(f"{invoices} AND tenant = 'megacorp' AND state = 'ready'")) > 100

    [(orders,)] = query("SELECT count(*) FROM queueops_job WHERE task = 'shop.charge_card'")
    wait_until(lambda: query("SELECT count(*) FROM queueops_job WHERE task = 'shop.charge_card'") > [(orders,)])
    server.popen.terminate()
    assert server.popen.wait(60) == 0
    assert not (site.directory / "real.sqlite3").exists()
    assert not (site.home / "queue.sqlite3").exists()


@pytest.mark.slow
def test_a_newcomer_logs_in_sees_a_live_lease_and_watches_a_requeued_dead_letter_run(site, page):
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    site.program = [*MANAGE, "queueops"]
    server = site.serve("--demo")
    page.goto(server.url)
    page.get_by_label("Username").fill("operator")
    page.get_by_label("Password").fill(server.password)
    page.get_by_role("button", name="Log in").click()

    page.locator("nav a[href='/leases/']").click()
    expect(page.get_by_role("listitem").filter(has_text="shop.sales_report").first).to_contain_text("orders so far")

    page.locator("nav a[href='/dead/']").click()
    page.get_by_role("link", name=re.compile(r"shop\.print_label #\d+")).first.click()
    band = page.locator("#band")
    expect(band).to_contain_text("printer did not answer")
    page.evaluate("window.notReloaded = true")
    band.get_by_label("Note").fill("The printer is on again")
    band.get_by_role("button", name="Requeue").click()
    expect(band.locator(".badge")).to_have_text("completed")
    expect(page.locator("#timeline")).to_contain_text("The printer is on again")
    assert page.evaluate("window.notReloaded")
    assert errors == []
