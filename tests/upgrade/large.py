"""Migrating a large table under a release's running worker, for the test and for the benchmark."""

import itertools
import time
from dataclasses import dataclass

from django.core.management.color import no_style
from django.db import connection

from queueops.models import Event, Job
from tests.support.board import board
from tests.support.waiting import wait_until
from tests.upgrade.rows import columns, wait_for_states

# Out of every 100 jobs. Each that has run has three events, and the others one.
MIX = [
    *[["pulse", {"gate": "seeding"}, {}]] * 78,
    *[["restock", {}, {"max_attempts": 1}]] * 2,
    *[["echo", {}, {"run_after": 86400}]] * 10,
    *[["sync", {"customer": 1}, {"queue_name": "unserved"}]] * 10,
]
BATCH = 51_200


@dataclass(frozen=True)
class Migrated:
    held: int  # The job that ran from before the migration until after it.
    pulse: int  # The job that was claimed and snoozed over and over.
    seconds: float  # That `migrate` took.

    def longest_hold_up(self):
        """The most seconds for which the worker could neither claim nor settle, by the database's clock."""
        times = Event.objects.filter(job_id=self.pulse).values_list("at", flat=True)
        return max(later - earlier for earlier, later in itertools.pairwise(times)).total_seconds()


def fill(old, count):
    """Have the release make a hundred jobs, and copy them with their events until there are `count`."""
    board.open("seeding")
    assert old.script("enqueue", *MIX) == list(range(1, len(MIX) + 1))
    old.manage("runworker", "--burst", "--queues", "default")
    have = len(MIX)
    while (more := min(have, BATCH, count - have)) > 0:
        _copy("queueops_job", "id", more, have)
        _copy("queueops_event", "job_id", more, have)
        have += more
    with connection.cursor() as cursor:
        for sql in connection.ops.sequence_reset_sql(no_style(), [Job]):
            cursor.execute(sql)


def _copy(table, job_id, count, offset):
    others = ", ".join(connection.ops.quote_name(name) for name in columns(table) if name not in ("id", job_id))
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({job_id}, {others}) "
            f"SELECT {job_id} + {offset}, {others} FROM {table} WHERE {job_id} <= {count}"
        )


def migrate_under_a_worker(old, new):
    worker = old.start_worker("--queues", "default")
    held, pulse = old.script("enqueue", ["sync", {"customer": 2, "gate": "end"}, {}], ["pulse", {"gate": "end"}, {}])
    board.wait_for("end")
    wait_until(lambda: Event.objects.filter(job_id=pulse, kind="snoozed").exists())

    started = time.monotonic()
    new.manage("migrate", timeout=600)
    seconds = time.monotonic() - started

    lease = Job.objects.filter(id=held).values_list("lease_expires_at", flat=True)
    at_the_end = lease.get()
    wait_until(lambda: lease.get() != at_the_end or not worker.running)  # Renewed on the new schema, or lost.
    board.open("end")
    wait_for_states({"held": held, "pulse": pulse}, {"held": "completed", "pulse": "completed"})
    assert worker.stop() == 0, worker.output
    return Migrated(held, pulse, seconds)
