"""The kinds of job that the benchmarks drain, and how each must have ended. They run on any version of queueops."""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.models import Count

import queueops
from queueops.models import Job, Log, Step
from tests.bench import tasks
from tests.bench.tasks import noop as note_start

assert Path(queueops.__file__).parents[1] == Path(settings.TRIAL["code"]), f"{queueops.__file__} is the wrong copy"

LIMIT_KEYS = 500
logger = logging.getLogger(__name__)


def limit_keys():
    return [job.limit.key for job in Job.objects.defer("payload").iterator() if job.limit]


@queueops.task
def noop(stamp, number):
    note_start(stamp)


@queueops.task(takes_context=True)
def steps(context, stamp, number):
    note_start(stamp)
    return context.once("charge", lambda: 1) + context.once("mail", lambda: 2)


@queueops.task(max_attempts=1)
def failing(stamp, number):
    note_start(stamp)
    raise RuntimeError(f"order {number} is out of stock")


@queueops.task(max_running=1, max_running_by=lambda stamp, number: number % LIMIT_KEYS)
def limited(stamp, number):
    note_start(stamp)


@queueops.task(ordered_by=lambda stamp, number: number % LIMIT_KEYS)
def ordered(stamp, number):
    note_start(stamp)


@queueops.task(rate="100000/s")
def rated(stamp, number):
    note_start(stamp)


@queueops.task(expires=86400)
def expiring(stamp, number):
    note_start(stamp)


@queueops.task(takes_context=True)
def waiting(context, stamp, number):
    context.gather("children", [noop.prepare(0, child) for child in range(2)])
    note_start(stamp)


@queueops.task
def query(stamp, number):
    return tasks.query(stamp)


@queueops.task(atomic=True)
def atomic(stamp, number):
    return tasks.query(stamp)


@queueops.task
async def asynchronous(stamp, number):
    note_start(stamp)


@queueops.task
def log(stamp, number):
    note_start(stamp)
    logger.info("Sent the receipt for order %s.", number)


@queueops.task
def sleep(stamp, number):
    note_start(stamp)
    time.sleep(0.005)


@queueops.task
def waits(stamp, number):
    note_start(stamp)
    time.sleep(0.01)


@queueops.task(isolate=True)
def isolated(stamp, number):
    note_start(stamp)


@queueops.task
def pause(stamp, seconds):
    note_start(stamp)
    time.sleep(seconds)


@queueops.task
def cpu(stamp, number):
    """About a millisecond, with the GIL held."""
    note_start(stamp)
    return sum(n * n for n in range(20_000))


@queueops.task
def mixed(stamp, number):
    return tasks.mixed(stamp, number)


@queueops.task(max_attempts=1)
def mixed_with_one_attempt(stamp, number):
    return tasks.mixed(stamp, number)


@queueops.task(takes_context=True)
def mixed_with_steps(context, stamp, number):
    return tasks.mixed(stamp, number) + context.once("charge", lambda: 1) + context.once("mail", lambda: 2)


@queueops.task(max_running=1, max_running_by=lambda stamp, number: number % LIMIT_KEYS)
def mixed_and_limited(stamp, number):
    return tasks.mixed(stamp, number)


@dataclass(frozen=True)
class Mix:
    plain: queueops.Task

    def prepare(self, stamp, number):
        special = {"steps": mixed_with_steps, "limited": mixed_and_limited, "failing": mixed_with_one_attempt}
        return special.get(tasks.kind_in_the_mix(number), self.plain).prepare(stamp, number)

    def verify(self, count):
        kinds = Counter(map(tasks.kind_in_the_mix, range(count)))
        states = Counter(Job.objects.filter(attempts=1).values_list("state", flat=True))
        assert states == {"dead": kinds["failing"], "completed": count - kinds["failing"]}, states
        assert (Step.objects.exclude(finished_at=None).count(), Log.objects.count()) == (2 * kinds["steps"], count)
        assert len(limit_keys()) == kinds["limited"]


@dataclass(frozen=True)
class Workload:
    task: queueops.Task
    state: str = "completed"
    reason: str = ""
    result: str | None = "null"
    steps: int = 0
    logs: int = 0
    limit_keys: int = 0
    children: int = 0
    as_batch: bool = False

    def prepare(self, stamp, number):
        return self.task.prepare(stamp, number)

    def verify(self, count):
        found = {
            "jobs": list(Job.objects.values_list("state", "reason", "result_json", "attempts").annotate(Count("id"))),
            "steps": Step.objects.exclude(finished_at=None).count(),
            "logs": Log.objects.count(),
            "limit keys": len(set(limit_keys())),
        }
        intended = {
            "jobs": [(self.state, self.reason, self.result, 1, count * (1 + self.children))],
            "steps": self.steps * count,
            "logs": self.logs * count,
            "limit keys": min(self.limit_keys, count),
        }
        assert found == intended, f"The jobs ended as {found}, not as {intended}"


WORKLOADS = {
    "noop": Workload(noop),
    "steps": Workload(steps, result="3", steps=2),
    "failing": Workload(failing, state="dead", reason="error", result=None),
    "limited": Workload(limited, limit_keys=LIMIT_KEYS),
    "ordered": Workload(ordered),
    "rated": Workload(rated),
    "expiring": Workload(expiring),
    "members": Workload(noop, as_batch=True),
    "workflow": Workload(waiting, steps=1, children=2),
    "query": Workload(query, result="1"),
    "atomic": Workload(atomic, result="1", limit_keys=int(connection.vendor == "sqlite")),  # There they take turns.
    "async": Workload(asynchronous),
    "log": Workload(log, logs=1),
    "mixed": Mix(mixed),
    "careful": Mix(mixed_with_one_attempt),  # None of it can be prefetched but the jobs with steps.
    "waits": Workload(waits),
    "isolated": Workload(isolated),
    "sleep": Workload(sleep),
    "cpu": Workload(cpu, result="2666466670000"),
}

# What a large project's imports would take up.
BALLAST = [f"{number:0990d}" for number in range(settings.TRIAL.get("megabytes", 0) * 1000)]
