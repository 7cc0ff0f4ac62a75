"""A large table that a release has filled, for the test and for the benchmark."""

from django.core.management.color import no_style
from django.db import connection

from queueops.models import Job
from tests.support.board import board
from tests.upgrade.rows import columns

# Out of every 100 jobs. Each that has run has three events, and the others one.
MIX = [
    *[["pulse", {"gate": "seeding"}, {}]] * 78,
    *[["restock", {}, {"max_attempts": 1}]] * 2,
    *[["echo", {}, {"run_after": 86400}]] * 10,
    *[["sync", {"customer": 1}, {"queue_name": "unserved"}]] * 10,
]
BATCH = 51_200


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
