"""An atomic `context.iterate` in a worker, beside a plain loop with a transaction for each chunk."""

import argparse
import statistics
import time

import psutil

from tests.bench.harness import installed, setting, trial, worker
from tests.support.servers import SERVERS

_TASKS = {"IMPORTS": ["tests.bench.backfill_orders"]}


def in_a_plain_loop(contender):
    from tests.bench.backfill_orders import Order, add_orders, plain_loop

    add_orders(setting("count"))
    began = time.monotonic()
    plain_loop()
    seconds = time.monotonic() - began
    assert not Order.objects.filter(total=None).exists()
    return {"rate": setting("count") / seconds}


def in_a_job(contender):
    """The time is from the job's claim to its stored completion, and so includes its count of the rows."""
    from tests.bench.backfill_orders import Order, add_orders, backfill

    add_orders(setting("count"))
    job = backfill.enqueue()
    with worker() as process:
        executor_kb = job.get_result(600)
        worker_bytes = psutil.Process(process.pid).memory_info().rss
    assert not Order.objects.filter(total=None).exists()
    seconds = (job.finished_at - job.events.filter(kind="claimed").first().at).total_seconds()
    return {"rate": setting("count") / seconds, "executor": executor_kb / 1000, "worker": worker_bytes / 1e6}


def median(results, name):
    return statistics.median(result[name] for result in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default=",".join(SERVERS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in installed(options.db):
        plain, large, small = [], [], []
        with SERVERS[name](durable=True) as server:
            for _ in range(options.rounds):
                plain.append(trial(server, "backfill.in_a_plain_loop", count=1_000_000))
                large.append(trial(server, "backfill.in_a_job", count=1_000_000, settings=_TASKS))
                small.append(trial(server, "backfill.in_a_job", count=100_000, settings=_TASKS))
        ours, theirs = median(large, "rate"), median(plain, "rate")
        rounds = ", ".join(f"{job['rate'] / loop['rate']:.2f}" for job, loop in zip(large, plain, strict=True))
        print(f"{name}: {ours:,.0f} rows a second, and {theirs:,.0f} in a plain loop: {ours / theirs:.2f}x ({rounds})")
        for process in ("executor", "worker"):
            print(
                f"  {process}: {median(small, process):.1f} MB for 100,000 rows, {median(large, process):.1f} for all"
            )


if __name__ == "__main__":
    main()
