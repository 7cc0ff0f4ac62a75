"""Many stored schedules: how late their ticks are, and what they cost the claims of other jobs."""

import argparse
import statistics
import time

from tests.bench.harness import installed, setting, stamps, trial, worker
from tests.support.servers import SERVERS

SECOND = 1_000_000
WATCH = 10  # seconds
JOBS = 5000  # for a drain


def fill():
    """None is due. The first is stored by the public call, and the others are copies with various weekly crons."""
    import queueops
    from queueops.models import StoredSchedule
    from tests.bench import tasks

    if not (count := setting("schedules")):
        return
    day = (time.gmtime().tm_wday + 4) % 7  # of the week, three days from now
    queueops.schedule("0", tasks.job.prepare(), cron=f"0 0 * * {day}", overlap="skip")
    (first,) = StoredSchedule.objects.values()
    copies = (
        first | {"id": None, "name": str(n), "cron": f"{n % 60} {n // 60 % 24} * * {day}"} for n in range(1, count)
    )
    StoredSchedule.objects.bulk_create([StoredSchedule(**copy) for copy in copies], batch_size=500)


def ticking(contender):
    """Make them due over `spread` seconds, and meanwhile enqueue an urgent job every 50 ms."""
    from queueops.fields import to_micros
    from queueops.models import StoredSchedule
    from queueops.store import db
    from tests.bench import tasks

    fill()
    rows, step = StoredSchedule.objects, setting("spread") * SECOND // setting("schedules")
    with worker() as process:
        tasks.job.enqueue(time.monotonic())
        stamps(1, process=process)
        start, first = db.vendor().now + SECOND, rows.earliest("id").id
        with db.vendor().connection.cursor() as cursor:
            cursor.execute("UPDATE queueops_schedules SET next_at = %s + (id - %s) * %s", [start, first, step])
        due = {key: to_micros(at) for key, at in rows.values_list("id", "next_at")}
        end, probes = start + (WATCH * SECOND if step else 0), 0
        time.sleep(max(start - db.vendor().now, 0) / SECOND)
        while rows.filter(next_at__lte=end).exists():
            tasks.job.using(priority=100).enqueue(time.monotonic())
            probes += 1
            time.sleep(0.05)
        waits = [began - sent for sent, began in stamps(1 + probes, process=process)[1:]]
    fired = {key: to_micros(at) for key, at in rows.exclude(last_at=None).values_list("id", "last_at")}
    late = [(fired[key] - at) / SECOND for key, at in due.items() if at <= end]
    return statistics.median(late), max(late), 1000 * statistics.median(waits), 1000 * max(waits)


def drain(contender):
    """Jobs a second, from the first start to the last."""
    fill()
    contender.enqueue_many([1, *[0] * (JOBS - 2), 1])
    with worker() as process:
        (_, first), (_, last) = stamps(2, process=process)
    return JOBS / (last - first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="sqlite,postgresql,mariadb")
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3, help="of the drain")
    options = parser.parse_args()
    said = "ticks late by {:.2f} s (worst {:.2f} s); an urgent job waits {:.0f} ms (worst {:.0f} ms)"
    for database in installed(options.db):
        with SERVERS[database](durable=True) as server:
            for label, spread in (("due in one second", 0), ("due over a minute", 60)):
                found = trial(server, "schedules.ticking", schedules=options.schedules, spread=spread)
                print(f"{database:11}{label}: {said.format(*found)}", flush=True)
            counts = (0, options.schedules)
            rounds = [[trial(server, "schedules.drain", schedules=n) for n in counts] for _ in range(options.rounds)]
            without, beside = map(statistics.median, zip(*rounds, strict=True))
            print(f"{database:11}none due: drains at {beside / without:.2f}x of {without:,.0f} jobs/s", flush=True)


if __name__ == "__main__":
    main()
