"""The examples of docs/workflows.md."""

import re
from datetime import timedelta
from pathlib import Path
from unittest import mock

import queueops
from queueops import registry
from queueops.models import Job
from queueops.testing import run_jobs
from tests.support.shop.tasks import echo
from tests.workflows.tasks import halve

PAGE = (Path(__file__).parents[2] / "docs/workflows.md").read_text()


def test_the_examples_do_what_the_page_says(sqlite, monkeypatch):
    registry.discover()
    monkeypatch.setattr(registry, "_tasks", dict(registry._tasks))
    batch, workflow, progress, _, amends, _, _, test = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    carrier = mock.Mock(**{"ship.return_value": 9})
    names = {"__name__": "manual", "queueops": queueops, "timedelta": timedelta, "Job": Job, "run_jobs": run_jobs}
    names |= {"rows": [2, 3], "item_ids": lambda order: [2, 4], "mail_summary": mock.Mock(), "carrier": carrier}
    names |= dict.fromkeys(["import_row", "pick", "book_hotel"], halve)
    names |= dict.fromkeys(["make_label", "book_flight", "cancel_flight"], echo)

    exec(batch + amends + workflow, names)
    trip = names["book_trip"].enqueue(3)
    run_jobs()
    names["mail_summary"].assert_called_once_with(7, imported=1, failed=1)
    assert (trip.get_result(0), trip.steps.count()) == (None, 3)

    exec(test, names)
    exec(progress, names)
    assert names["picked"] == "2 of 2"
    assert (carrier.ship.call_count, names["job"].events.filter(kind="claimed").count()) == (1, 5)
    assert [step.name for step in names["job"].steps.all()] == [
        "items",
        "pick",
        "label",
        "approval",
        "ship",
        "cool-off",
    ]
