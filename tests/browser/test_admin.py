"""The admin in a browser."""

import pytest

from tests.dashboard.batching import batch_with
from tests.dashboard.situations import claimed, failed


@pytest.mark.slow
def test_its_lists_fit_a_laptop(sqlite, site_url, page, admin_client):
    task = "shop.tasks.billing.send_monthly_invoice"
    failed(2, KeyError("a_long_name_" * 10), task=task)
    claimed(task, key="invoice:2030-01:customer-1234567")
    batch_with(completed=1, dead=[KeyError("colour")], name="The monthly invoices of January")
    page.context.add_cookies([{"name": "sessionid", "value": admin_client.cookies["sessionid"].value, "url": site_url}])
    page.set_viewport_size({"width": 1280, "height": 720})
    for model in ("job", "event", "batch", "worker"):
        page.goto(f"{site_url}/admin/queueops/{model}/")
        for selector in ("html", ".results"):
            assert page.locator(selector).evaluate("box => box.scrollWidth - box.clientWidth") == 0, (model, selector)
