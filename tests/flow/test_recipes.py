"""The examples of docs/flow-control.md."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import queueops
from queueops import registry
from queueops.testing import run_jobs

GUIDE = (Path(__file__).parents[2] / "docs/flow-control.md").read_text()


@pytest.fixture
def shop(sqlite, monkeypatch):
    registry.discover()
    monkeypatch.setattr(registry, "_tasks", dict(registry._tasks))
    shop = SimpleNamespace(__name__="guide", queueops=queueops)
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)), vars(shop))
    return shop


def test_webhooks_arrive_in_order_although_the_endpoint_fails(shop):
    answers, sent = iter([200, 503, 503, 200, 410, 200, 200]), []
    shop.provider = SimpleNamespace(post=lambda customer, event, idempotency_key: sent.append(event) or next(answers))
    queueops.enqueue_many(shop.send_webhook.prepare(7, event) for event in range(5))
    run_jobs(scheduled=True)
    assert sent == [0, 1, 1, 1, 2, 3, 4]


def test_many_saves_make_one_job_with_the_last_title(shop):
    indexed = []
    shop.search = SimpleNamespace(update=lambda page_id, title: indexed.append(title))
    for titles in ("abc", "de"):
        for title in titles:
            shop.reindex.enqueue(1, title)
        run_jobs(scheduled=True)
    assert indexed == ["c", "e"]
