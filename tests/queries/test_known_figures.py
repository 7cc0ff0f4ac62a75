"""A seeded workload goes through real workers, one of which is killed. Then every figure is checked, everywhere.

The counts follow from the plan. The times follow from the events and from the handlers' own notes.
"""

import html
import json
import math
import random
import re
from collections import Counter
from dataclasses import dataclass
from statistics import mean

import pytest
from django.db.models import F

import queueops
from queueops.models import Job, Tally
from tests.cli.command import cli
from tests.dashboard.situations import text
from tests.queries.workload import charge, hook, mail
from tests.store.puppet import ago
from tests.support.scraping import scrape
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DASH = "\N{EN DASH}"
WAITED = 31  # seconds, by the time that the workers start
UNSERVED, OLDEST, LATER = 1_499, 45 * 60, 7


@dataclass
class Attempt:
    queue: str
    task: str
    outcome: str


def plan():
    """Enqueue the jobs that will run, and return the attempts that they must make."""
    chance, attempts = random.Random(12), []
    for queue in ["billing"] * 30 + ["outside"] * 50:
        task, most = chance.choice([(mail, 3), (hook, 2)])
        failures = chance.choice([0, 0, 0, 1, 2, 3])
        task.using(queue_name=queue).enqueue(seconds=chance.choice([0.02, 0.05, 0.22]), failures=failures)
        outcomes = ["retried"] * min(failures, most - 1) + ["completed" if failures < most else "dead"]
        attempts += [Attempt(queue, task.name, outcome) for outcome in outcomes]
    Job.objects.update(**{name: F(name) - WAITED * 10**6 for name in ("enqueued_at", "run_after", "changed_at")})
    return attempts


def left_to_run(queue):
    return Job.objects.filter(queue=queue, state__in=["ready", "scheduled", "running"]).count()


def stats(markup):
    return dict(re.findall(r'<div class="stat">([^<]*)<b>(.*?)</b>', markup))


def table(page, by):
    section = re.search(rf'<section id="by-{by}".*?</section>', page, re.S)[0]
    _, *headings = re.findall(r"<th(?: class[^>]*)?>(.*?)</th>", section)
    rows = re.findall(r'<th scope="row"[^>]*><a[^>]*>(.*?)</a></th>(.*?)</tr>', section, re.S)
    return {name: dict(zip(headings, re.findall(r"<td[^>]*>(.*?)</td>", row), strict=True)) for name, row in rows}


def seconds_in(words):
    units = {"ms": 0.001, "s": 1, "min": 60}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+) (ms|s|min)", words))


def p95(values):
    return sorted(values)[math.ceil(len(values) * 0.95) - 1]


class Truth:
    """What is known of the attempts and jobs that have these names."""

    def __init__(self, attempts, **names):
        def ours(queue, task):
            return names.items() <= {"queue": queue, "task": task}.items()

        self.outcomes = Counter(each.outcome for each in attempts if ours(each.queue, each.task))
        self.completed = self.outcomes["completed"]
        self.failed = self.outcomes.total() - self.completed
        self.backlog = UNSERVED * ours("reports", "known.mail")
        self.scheduled = LATER * ours("outside", "known.hook")
        self.running = int(ours("outside", "known.charge"))
        self.waits, self.leases = [], []
        for job in Job.objects.filter(state__in=["completed", "dead"], **names).prefetch_related("events"):
            _enqueued, *events = job.events.all()
            due = job.enqueued_at
            for claimed, ended in zip(events[::2], events[1::2], strict=True):
                self.waits.append((claimed.at - due).total_seconds())  # A retry's backoff is 50 ms at most.
                self.leases.append((ended.at - claimed.at).total_seconds())
                due = ended.at

    @property
    def failure_rate(self):
        return f"{round(100 * self.failed / self.outcomes.total(), 1):g}%" if self.outcomes else ""

    def check_row(self, row):
        counts = {"Backlog": self.backlog, "Running": self.running, "Completed": self.completed, "Failed": self.failed}
        assert {name: row[name] for name in counts} == {name: f"{n:,}" if n else "" for name, n in counts.items()}
        assert row["Failure rate"] == self.failure_rate
        self.check_backlog(row, "")
        assert seconds_in(row["Mean wait"]) == pytest.approx(mean(self.waits or [0]), abs=0.6)
        # A handler runs for at least as long as it sleeps, and for no longer than it holds its lease.
        assert 0.02 * bool(self.leases) <= seconds_in(row["Mean run"]) <= mean(self.leases or [0]) * 1.05

    def check_backlog(self, shown, blank):
        assert shown["Time to drain"] == ("not draining" if self.backlog else blank)
        assert seconds_in(shown["Oldest wait"]) == (pytest.approx(OLDEST, abs=120) if self.backlog else 0)

    def check_activity(self, page, runs):
        shown = stats(page)
        wait, run = seconds_in(shown.pop("Wait p95")), seconds_in(shown.pop("Run p95"))
        assert shown == {
            "Backlog now": f"{self.backlog:,}",
            "Running now": str(self.running),
            "Completed": str(self.completed),
            "Failed attempts": str(self.failed),
            "Failure rate": self.failure_rate,
        }
        assert wait == pytest.approx(p95(self.waits or [0]), rel=0.1)
        assert p95(runs or [0]) * 0.9 <= run <= p95(self.leases or [0]) * 1.1
        bars = json.loads(html.unescape(re.search(r'data-chart="([^"]*)"', page)[1]))["series"]
        assert list(map(sum, bars)) == [self.outcomes[name] for name in ("completed", "retried", "quarantined", "dead")]


def test_every_figure_is_true_on_every_page_in_status_and_in_the_metrics(
    database, workers, board, admin_client, settings
):
    settings.QUEUEOPS = {"METRICS_TOKEN": "s3cret"}
    attempts = [*plan(), Attempt("billing", "known.charge", "quarantined")]
    for queue in ("billing", "outside"):
        charge.using(queue_name=queue, priority=1).enqueue()
    waiting = mail.using(queue_name="reports")
    Job.objects.filter(id=waiting.enqueue(seconds=0, failures=0).id).update(changed_at=ago(OLDEST))
    queueops.enqueue_many([waiting.prepare(seconds=0, failures=0)] * (UNSERVED - 1))

    options = {"tasks": ["tests.queries.workload"]}
    victim = workers.start("--queue", "billing", "--concurrency", "6", **options)
    board.wait_for("charging")
    wait_until(lambda: left_to_run("billing") == 1, interval=0.01)
    victim.kill()  # in the same second as its last completions
    workers.start("--queue", "outside", "--concurrency", "8", **options)
    board.wait_for("charging", 2)
    wait_until(lambda: (left_to_run("billing"), left_to_run("outside")) == (0, 1) and not Tally.objects.exists())
    for _ in range(LATER):
        hook.using(queue_name="outside", run_after=3600).enqueue(seconds=0, failures=0)
    notes = board.notes("attempts")
    everything = Truth(attempts)
    assert len(notes) == len(everything.leases) == len(attempts) - 1
    assert min(everything.outcomes[name] for name in ("completed", "retried", "dead")) > 5
    queues, tasks = ("billing", "outside", "reports"), ("known.charge", "known.hook", "known.mail")

    for period in ("1h", "24h", "7d"):
        overview = admin_client.get("/queue/", {"period": period}).text
        everything.check_activity(overview, [seconds for _, seconds in notes])
        for by, names in {"queue": queues, "task": tasks}.items():
            assert tuple(table(overview, by)) == names
            for name, row in table(overview, by).items():
                Truth(attempts, **{by: name}).check_row(row)
        on_phones = {name: rate for rate, name in re.findall(r'data-failed="(.*?)"><a[^>]*>(.*?)</a>', overview)}
        rows = table(overview, "queue") | table(overview, "task")
        assert on_phones == {name: row["Failure rate"] for name, row in rows.items() if row["Failed"]}

    cards = re.findall(r'<section id="queue-.*?</section>', admin_client.get("/queue/queues/").text, re.S)
    for queue in queues:
        [shown], truth = [stats(card) for card in cards if f">{queue}</a>" in card], Truth(attempts, queue=queue)
        truth.check_backlog(shown, DASH)
        counts = [f"{count:,}" for count in (truth.backlog, truth.running, truth.scheduled)]
        assert [shown["Backlog"], shown["Running"], shown["Scheduled"]] == counts
        assert shown["Failure rate, 1&nbsp;h"] == (truth.failure_rate or DASH)

    def states(**names):
        truth = Truth(attempts, **names)
        found = {"scheduled": truth.scheduled, "ready": truth.backlog, "running": truth.running} | truth.outcomes
        return {state: count for state, count in found.items() if count and state != "retried"}

    listed = table(admin_client.get("/queue/task/").text, "task")
    for task in tasks:
        page, truth = admin_client.get("/queue/task/", {"name": task}), Truth(attempts, task=task)
        truth.check_row(listed[task])
        truth.check_activity(page.text, [seconds for name, seconds in notes if name == task])
        for queue, row in table(page.text, "queue").items():
            Truth(attempts, task=task, queue=queue).check_row(row)
        badges = re.findall(r'state=(\w+)">([\d,]+) \1</a>', page.text)
        assert dict(badges) == {state: f"{count:,}" for state, count in states(task=task).items()}
        if dead := truth.outcomes["dead"]:
            assert f"{dead} ConnectionError in {task} The provider is down." in text(page)

    status, metrics = cli("status", "--json").json, scrape(admin_client)
    assert {state: count for state, count in status["counts"].items() if count} == states()
    assert [worker["presence"] for worker in status["workers"]] == ["live"]
    assert (metrics["workers", "live"], metrics["worker_slots",]) == (1, 8)
    for queue in queues:
        truth, expected = Truth(attempts, queue=queue), states(queue=queue)
        assert {state: count for state, count in status["queues"][queue]["counts"].items() if count} == expected
        for state in ("scheduled", "ready", "blocked", "running", "dead", "quarantined"):
            assert metrics["jobs", queue, state] == expected.get(state, 0)
        oldest = pytest.approx(OLDEST, abs=120) if truth.backlog else 0
        assert metrics["oldest_ready_age_seconds", queue] == oldest
        assert (status["queues"][queue]["oldest_ready_seconds"] or 0) == oldest
        assert metrics["queue_workers", queue] == (queue == "outside")
        assert metrics.get(("wait_seconds_count", queue), 0) == len(truth.waits)
        total = pytest.approx(sum(truth.waits), abs=0.06 * truth.outcomes["retried"])
        assert metrics.get(("wait_seconds_sum", queue), 0) == total
        for task in tasks:
            truth = Truth(attempts, queue=queue, task=task)
            for outcome in ("completed", "retried", "snoozed", "dead", "quarantined", "cancelled"):
                assert metrics.get(("attempts_total", outcome, queue, task), 0) == truth.outcomes[outcome]
            assert metrics.get(("run_seconds_count", queue, task), 0) == len(truth.leases)
    ran = sum(value for (name, *_), value in metrics.items() if name == "run_seconds_sum")
    assert sum(seconds for _, seconds in notes) <= ran <= sum(everything.leases)
