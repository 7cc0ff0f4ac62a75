"""Keep a worker flat out with KEEP_COMPLETED at 60 s, and print throughput, memory and table size each minute."""

import argparse
import os
import sys
import time

from tests.bench.harness import setting, trial, worker
from tests.bench.scale import family, megabytes
from tests.support.servers import SERVERS

BACKLOG = 4000


def stored_megabytes():
    from django.db import connection

    if connection.vendor == "sqlite":
        return sum(os.path.getsize(connection.settings_dict["NAME"] + suffix) for suffix in ("", "-wal")) / 2**20
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        return cursor.fetchone()[0] / 2**20


def soak(contender):
    from queueops.models import Job
    from queueops.queries.figures import counts

    with worker() as process:
        for minute in range(1, setting("minutes") + 1):
            started, enqueued = time.monotonic(), 0
            while time.monotonic() < started + 60:
                if counts.by_state(["ready"], cap=BACKLOG)["ready"] < BACKLOG:
                    contender.enqueue_many([0] * 500)
                    enqueued += 500
                time.sleep(0.1)
            print(
                f"minute {minute:2}: {enqueued / 60:6,.0f} jobs/s, worker {megabytes(family(process)):4.0f} MB, "
                f"{Job.objects.count():8,} jobs in {stored_megabytes():4.0f} MB",
                file=sys.stderr,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="postgresql", choices=["postgresql", "sqlite"])
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    with SERVERS[options.db](durable=True) as server:
        trial(server, "soak.soak", minutes=options.minutes, settings={"KEEP_COMPLETED": 60})


if __name__ == "__main__":
    main()
