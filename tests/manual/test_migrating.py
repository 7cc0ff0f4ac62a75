"""The Celery examples of docs/migrating.md, put together as a project and run by a real worker."""

import importlib
import re
import sys
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from django.utils import timezone

from queueops import registry
from queueops.models import Job
from queueops.testing import run_jobs
from tests.manual.stand_ins import Order, tenants
from tests.support.jobs import fresh, reaches, where

GUIDE = (Path(__file__).parents[2] / "docs/migrating.md").read_text().partition("\n## From django-tasks-db")[0]
EXAMPLES = defaultdict(str)  # by the comment on their first line
for place, code in re.findall(r"```python\n(?:# (.*)\n)?((?s:.*?))```", GUIDE):
    EXAMPLES[place] += code
VIEW, PERIODIC = "In a view, outside any transaction", "Where you created a PeriodicTask"


def run(place, **names):
    exec(EXAMPLES[place], names)
    return names


@pytest.fixture
def tasks(sqlite, board, tmp_path, monkeypatch, settings):
    assert set(EXAMPLES) == {"shop/tasks.py", "settings.py", VIEW, PERIODIC}, "An example is run by no test."
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/tasks.py").write_text(f"from tests.manual.stand_ins import *\n{EXAMPLES['shop/tasks.py']}")
    monkeypatch.syspath_prepend(tmp_path)
    registry.discover()
    monkeypatch.setattr(registry, "_tasks", dict(registry._tasks))
    module = importlib.import_module("shop.tasks")
    settings.QUEUEOPS = run("settings.py")["QUEUEOPS"]
    yield module
    del sys.modules["shop.tasks"], sys.modules["shop"]


def order(text):
    return Order.objects.create(text=text).id


def test_errors_end_as_the_guide_says(tasks, board):
    with tenants.activate("acme"):
        receipt = tasks.send_receipt.enqueue(order("unreachable"))
    ids = [order(text) for text in ("unreachable", "403", "429")] + [404_404]
    exports = [tasks.export.enqueue(order_id=each) for each in ids]
    run_jobs()
    assert (where(receipt), receipt.queue, board.notes("mailed")) == ("dead error", "mail", [["unreachable", "acme"]])
    assert [fresh(job).state for job in exports] == ["scheduled", "dead", "scheduled", "cancelled"]
    assert timedelta(seconds=55) < fresh(exports[2]).run_after - fresh(exports[2]).changed_at <= timedelta(seconds=60)
    run_jobs(scheduled=True)
    assert [fresh(job).attempts for job in exports] == [4, 1, 4, 1]
    assert sorted(order_id for order_id, _ in board.notes("status")) == ids[:3]


def test_the_recipe_for_a_soft_time_limit(tasks, board):
    tasks.reindex.enqueue([1, 2, 3], seconds=0)
    run_jobs(scheduled=True)
    assert (board.notes("indexed"), Job.objects.filter(task=tasks.reindex.name).count()) == ([[3], [2], [1]], 3)


@pytest.mark.slow
def test_crashes_results_and_schedules_with_a_real_worker(tasks, board, workers, settings, tmp_path):
    run(PERIODIC, **vars(tasks))
    path = f"{tmp_path}:{Path(__file__).parents[2]}"
    worker = workers.start("--concurrency", 1, env={"PYTHONPATH": path}, tasks=["shop.tasks"], **settings.QUEUEOPS)
    worker.registration()
    total = run(VIEW, **vars(tasks), basket_id=UUID(int=7))["total"]
    assert total == Decimal(f"7.{timezone.now().year}")

    charge = tasks.charge.enqueue(order("fatal"))
    doomed = order("fatal")
    export = tasks.export.using(max_attempts=1).enqueue(order_id=doomed)
    assert (reaches(charge, "quarantined").attempts, len(board.notes("charged"))) == (1, 1)
    assert board.wait_for("status") == [[doomed, f"export failed: {reaches(export, 'dead').reason}"]]
