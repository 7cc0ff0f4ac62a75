"""Searching in the browser."""

import pytest
from playwright.sync_api import expect

from queueops.models import Job
from queueops.queries.jobs import search
from tests.dashboard.situations import enqueue_many
from tests.store.puppet import ago


@pytest.mark.slow
def test_the_list_fills_by_itself_and_outlasts_a_refresh(tab, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 1)
    ids = enqueue_many(20)
    Job.objects.update(changed_at=ago(3600))
    Job.objects.filter(id__in=[ids[0], ids[10]]).update(payload='[[],{"value":"needle"}]')
    page = tab.open("jobs/?q=needle&state=ready")
    expect(page.locator("#pager")).to_contain_text("Looked at 20 jobs, and none is left.")
    page.get_by_label(f"Select job {ids[0]}", exact=True).check()
    tab.poll()
    expect(page.locator(".row")).to_have_count(2)
    expect(page.get_by_label(f"Select job {ids[0]}", exact=True)).to_be_checked()
    assert "finished=1" in page.url


@pytest.mark.slow
def test_arrow_keys_step_through_a_filter_and_only_a_choice_applies_it(tab):
    page = tab.open("jobs/")
    page.evaluate("window.sent = 0; addEventListener('submit', (event) => { sent++; event.preventDefault() })")
    state = page.get_by_label("State")
    state.press("ArrowDown")
    state.press("ArrowDown")
    expect(state).to_have_value("suspended")
    assert page.evaluate("sent") == 0
    state.dispatch_event("pointerdown")
    state.select_option("dead")
    assert page.evaluate("sent") == 1
