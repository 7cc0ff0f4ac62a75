"""A workflow's page in a browser."""

from playwright.sync_api import expect

from queueops.models import Job
from queueops.testing import run_jobs
from tests.workflows.tasks import approve, suspended


def test_a_mistyped_value_stays_in_the_form_until_it_is_mended_and_sent(tab):
    job = suspended(approve)
    page = tab.open(f"jobs/{job.id}/")
    value, send = page.locator("[name=value]"), page.get_by_role("button", name="Send and resume")
    value.fill("{by: finance}")
    send.click()
    assert Job.objects.get().suspended and page.locator(":focus").get_attribute("type") == "checkbox"
    page.get_by_label("I have checked the value").check()
    tab.poll()
    send.click()
    expect(page.locator("#notice")).to_contain_text("This is not JSON")
    expect(page.locator("[data-refusal]")).to_be_focused()
    expect(value).to_have_value("{by: finance}")
    value.fill('{"by": "finance"}')
    send.click()
    expect(page.locator("#steps")).to_contain_text("received")
    run_jobs()
    assert Job.objects.get().result == {"by": "finance"}
