"""Charts and tables over more than a week of attempts, whose true figures are known."""

import html
import json
import random
import re
from collections import Counter, namedtuple
from datetime import timedelta

import pytest
from django.utils import timezone

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Tally
from queueops.queries.figures.rollups import PERIODS
from queueops.queries.snapshot import Snapshot
from queueops.store import db
from queueops.store.upkeep import prune, rollups

Attempt = namedtuple("Attempt", "at queue task outcome waited ran")
OUTCOMES = ["completed", "retried", "quarantined", "dead"]  # as they are stacked


@pytest.fixture
def history(database, monkeypatch):
    """The pages' clock stands still, so that no bucket ends during the test."""
    now, chance = db.now(), random.Random(4)
    monkeypatch.setattr("queueops.dashboard.shell.rendering.Snapshot", lambda: Snapshot(now))
    ages = [chance.uniform(0, span) for span in (3600, 86400, 9 * 86400) for _ in range(80)]
    attempts = [
        Attempt(
            to_micros(now - timedelta(seconds=age)),
            chance.choice(["mail", "billing"]),
            chance.choice(["echo", "fail"]),
            chance.choice([*OUTCOMES, "completed", "completed"]),
            waited=2,
            ran=0.5 if age < 3 * 86400 else 40,
        )
        for age in ages
    ]
    Tally.objects.bulk_create(Tally(at=each.at, attempts=json.dumps([each[1:]])) for each in attempts)
    list(rollups.add_tallies())
    list(prune.prune_summaries())
    return now, attempts


def table(page, by):
    """Each row's completed and failed attempts."""
    section = re.search(rf'<section id="by-{by}".*?</section>', page, re.S)[0]
    rows = re.findall(r'<th scope="row"[^>]*><a[^>]*>(\w+)</a></th>(.*?)</tr>', section, re.S)
    return {name: [int(cell or 0) for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)[4:6]] for name, row in rows}


@pytest.mark.slow_on_servers
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_each_period_has_each_attempt_in_its_bucket_and_its_row(history, viewer, settings, zone):
    settings.TIME_ZONE = zone
    now, attempts = history
    for name, period in PERIODS.items():
        width = period.bucket * SECOND
        first = (to_micros(now) // width - period.buckets + 1) * width
        for task, path in (("", "/queue/"), ("echo", "/queue/task/")):
            page = viewer.get(path, {"period": name, "name": task}).text
            inside = [each for each in attempts if each.at >= first and task in ("", each.task)]
            counts = Counter((each.outcome, (each.at - first) // width) for each in inside)
            outcomes, _, runs = (json.loads(html.unescape(data)) for data in re.findall(r'data-chart="([^"]*)"', page))
            assert outcomes["series"] == [[counts[outcome, n] for n in range(period.buckets)] for outcome in OUTCOMES]
            assert outcomes["labels"][0] == f"{timezone.localtime(from_micros(first)):%a %H:%M}"

            for bucket, median in enumerate(runs["series"][0]):
                ran = {each.ran for each in inside if (each.at - first) // width == bucket}
                assert median is None if not ran else 0.8 * min(ran) <= median <= 1.25 * max(ran)
            for by in ("queue",) if task else ("queue", "task"):
                ends = Counter((getattr(each, by), each.outcome == "completed") for each in inside)
                assert table(page, by) == {row: [ends[row, True], ends[row, False]] for row, _ in ends}
