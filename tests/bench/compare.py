"""queueops beside its peers: interleaved rounds on durable databases, and the median of each figure."""

import argparse
import random
import statistics
import time
from collections import defaultdict
from importlib.metadata import version

from tests.bench.harness import installed, setting, stamps, trial, worker, workers
from tests.bench.redis_server import Redis
from tests.support.servers import SERVERS

# For each database and measure: the contenders, and how many jobs keep each busy for a few seconds.
PLAN = {
    "postgresql": {
        "drain": {"queueops": 30000, "pgqueuer": 30000, "celery solo": 3000, "celery prefork": 2000}
        | {"dj-queue": 2500, "procrastinate": 1000, "django-ox": 800, "django-tasks-db": 500},
        "enqueue": {"queueops": 2000, "django-tasks-db": 2000},
        "enqueue_many": {"queueops": 30000, "pgqueuer": 30000, "dj-queue": 5000},
        "latency": {"queueops": 100, "pgqueuer": 100},
    },
    "sqlite": {
        "drain": {"queueops": 30000, "huey": 10000, "dj-queue": 1500} | {"django-ox": 500, "django-tasks-db": 800},
        "enqueue": {"queueops": 2000, "django-tasks-db": 2000},
        "enqueue_many": {"queueops": 30000, "dj-queue": 5000},
        "latency": {"queueops": 100, "huey": 100},
    },
    "mariadb": {"drain": {"queueops": 15000, "dj-queue": 1500}},
}
# Our figure over the peer's must be at least this or, for latency, at most.
TARGETS = [
    ("postgresql", "drain", "queueops", "pgqueuer", 1.2),
    ("postgresql", "drain", "queueops", "celery solo", 3),
    ("postgresql", "drain", "queueops", "celery prefork", 3),
    ("postgresql", "drain", "queueops", "dj-queue", 3),
    ("postgresql", "enqueue", "queueops", "django-tasks-db", 1),
    ("postgresql", "enqueue_many", "queueops", "pgqueuer", 1),
    ("postgresql", "latency", "queueops", "pgqueuer", 1.25),
    ("sqlite", "drain", "queueops", "huey", 2.5),
    ("sqlite", "enqueue", "queueops", "django-tasks-db", 1),
    ("sqlite", "enqueue_many", "queueops", "dj-queue", 5),
    ("sqlite", "latency", "queueops", "huey", 2),
    ("mariadb", "drain", "queueops", "dj-queue", 3),
]


def drain(contender):
    """Jobs a second, from the first handler's start to the last stored completion."""
    count = setting("count")
    contender.enqueue_many([1, *[0] * (count - 2), 2])
    with workers() as process:
        started = min(start for _, start in stamps(2, process=process))
        while contender.unfinished():  # Asked only at the very end, so that asking costs the worker nothing.
            assert process.poll() is None, "the worker has exited"
            time.sleep(0.002)
        return count / (time.monotonic() - started)


def enqueue(contender):
    """Jobs a second, each in a transaction of its own."""
    contender.enqueue()
    count, started = setting("count"), time.monotonic()
    for _ in range(count):
        contender.enqueue()
    return count / (time.monotonic() - started)


def enqueue_many(contender):
    """Jobs a second, from the arguments to the commit."""
    contender.enqueue_many([0] * 10)
    count, started = setting("count"), time.monotonic()
    contender.enqueue_many([0] * count)
    return count / (time.monotonic() - started)


def latency(contender):
    """Median milliseconds from calling enqueue to the handler's start, on an idle worker."""
    warm_up, gaps = 10, random.Random(1)
    with worker():
        for sent in range(1, warm_up + setting("count") + 1):
            contender.enqueue(time.monotonic())
            time.sleep(gaps.uniform(0.03, 0.06))
            seen = stamps(sent)
    return statistics.median(start - stamp for stamp, start in seen[warm_up:]) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--db", default=",".join(PLAN))
    parser.add_argument("--measure", default="drain,enqueue,enqueue_many,latency")
    parser.add_argument("--only", help="contenders, comma-separated (default: all)")
    options = parser.parse_args()
    print(
        ", ".join(f"{name} {version(name)}" for name in ("django", "psycopg", "pgqueuer", "celery", "dj-queue", "huey"))
    )
    figures = defaultdict(list)
    for database in installed(options.db):
        with SERVERS[database](durable=True) as server, Redis() as redis:
            for measure in (name for name in options.measure.split(",") if name in PLAN[database]):
                for _ in range(options.rounds):
                    for entry, count in PLAN[database][measure].items():
                        contender, *flags = entry.split()
                        if not options.only or contender in options.only.split(","):
                            details = redis.for_celery(*flags) if contender == "celery" else {"flags": flags}
                            figure = trial(server, f"compare.{measure}", contender, count=count, **details)
                            figures[database, measure, entry].append(figure)
    report(figures)


def report(figures):
    medians = {key: statistics.median(values) for key, values in figures.items()}
    for key, values in figures.items():
        unit, digits = ("ms", 2) if key[1] == "latency" else ("jobs/s", 0)
        rounds = ", ".join(f"{value:.{digits}f}" for value in values)
        print(f"{key[0]:11}{key[1]:13}{key[2]:28}{medians[key]:10,.{digits}f} {unit:7}({rounds})")
    for database, measure, ours, peer, target in TARGETS:
        if (database, measure, ours) in medians and (database, measure, peer) in medians:
            ratio = medians[database, measure, ours] / medians[database, measure, peer]
            verdict = "holds" if (ratio <= target if measure == "latency" else ratio >= target) else "MISSED"
            print(f"{database:11}{measure:13}{ours:28}{ratio:6.2f}x {peer:16} target {target}x  {verdict}")


if __name__ == "__main__":
    main()
