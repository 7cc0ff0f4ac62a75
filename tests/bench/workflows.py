"""Batches and workflows: a batch beside a Celery chord, storing a large one, suspended jobs, and resuming."""

import argparse
import contextlib
import statistics
from collections import defaultdict
from importlib.metadata import version
from importlib.util import find_spec

from tests.bench.flow import report
from tests.bench.harness import installed, new_database, trial, trial_on
from tests.bench.redis_server import CELERY_POOLS, Redis
from tests.support.programs import find_program
from tests.support.servers import SERVERS


def verdict(holds):
    return "holds" if holds else "MISSED"


def slots(number):
    return {"flags": ["--concurrency", str(number)]}


def batch(server, database, options):
    plain, storing, working, in_all = [], defaultdict(list), defaultdict(list), defaultdict(list)
    count, entries = options.jobs, {"queueops": slots(options.slots)}
    with contextlib.ExitStack() as stack:
        if find_spec("celery") and find_program("redis-server"):
            entries["celery"] = stack.enter_context(Redis()).for_celery(options.celery_pool)
            print(f"{database:11}beside Celery {version('celery')}, {options.celery_pool} pool", flush=True)
        else:
            print("Celery or redis-server is not installed, so the chord is left out.")
        for _ in range(options.rounds):
            plain.append(trial(server, "compare.drain", count=count, **entries["queueops"]))
            for name, details in entries.items():
                stored, worked = trial(server, "workflow_trials.backlog", name, count=count, **details)
                storing[name].append(stored)
                working[name].append(worked)
                in_all[name].append(trial(server, "workflow_trials.end_to_end", name, count=count, **details))
    rounds = [(base, count / seconds) for base, seconds in zip(plain, working["queueops"], strict=True)]
    report(database, f"a batch of {count:,} against no-op jobs", rounds, 0.7)
    for label, seconds, target in (("storing", storing, None), ("working", working, 3), ("end to end", in_all, None)):
        print(f"{database:11}{label}: {side_by_side(seconds, target)}", flush=True)


def side_by_side(seconds, target):
    medians = {name: statistics.median(rounds) for name, rounds in seconds.items()}
    said = ", ".join(f"{name} {median:.2f} s" for name, median in medians.items())
    if "celery" not in seconds:
        return said
    ratio = medians["celery"] / medians["queueops"]
    ratios = [theirs / ours for ours, theirs in zip(seconds["queueops"], seconds["celery"], strict=True)]
    said += f", {ratio:.2f}x as fast (rounds: {min(ratios):.2f} to {max(ratios):.2f})"
    return f"{said}  target {target}x {verdict(ratio >= target)}" if target else said


def memory(server, database, options):
    sizes = options.sizes
    rounds = [[trial(server, "workflow_trials.storing", count=n) for n in sizes] for _ in range(options.memory_rounds)]
    for size, figures in zip(sizes, zip(*rounds, strict=True), strict=True):
        seconds, before, peak = map(statistics.median, zip(*figures, strict=True))
        said = f"{seconds:.1f} s, {size / seconds:,.0f} jobs/s, peak {peak:.0f} MiB ({before:.0f} MiB before)"
        print(f"{database:11}storing a batch of {size:,}: {said}", flush=True)


def suspended(server, database, options):
    drain = {"count": options.jobs, **slots(options.slots)}
    with new_database(server) as empty, new_database(server) as full:
        present = trial_on(full, "workflow_trials.suspend", count=options.suspended, **slots(200))
        assert present == options.suspended, f"only {present:,} jobs are suspended"
        rounds = [[trial_on(each, "compare.drain", **drain) for each in (empty, full)] for _ in range(options.rounds)]
    report(database, f"beside {present:,} suspended jobs", rounds, 0.8)


def send(server, database, options):
    details = {"count": options.sends, **slots(options.slots)}
    rounds = [trial(server, "workflow_trials.resuming", **details) for _ in range(options.rounds)]
    medians = [statistics.median(delays) for delays in rounds]
    p50, pooled = statistics.median(medians), [delay for delays in rounds for delay in delays]
    p99 = statistics.quantiles(pooled, n=100, method="inclusive")[98]  # One round has too few for a p99 of its own.
    said = f"p50 {p50:.1f} ms (rounds: {min(medians):.1f} to {max(medians):.1f}), p99 {p99:.1f} ms of {len(pooled):,}"
    target = f"  target 100 ms {verdict(p50 <= 100)}" if database == "postgresql" else ""
    print(f"{database:11}from send to the handler: {said}{target}", flush=True)


MEASURES = {measure.__name__: measure for measure in (batch, memory, suspended, send)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--db", default="postgresql", help="comma-separated")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES), help="what to measure")
    parser.add_argument("--rounds", type=int, default=3, help="of each measure but memory")
    parser.add_argument("--memory-rounds", type=int, default=1, help="peak memory hardly varies")
    parser.add_argument("--jobs", type=int, default=10_000, help="in the batch, the chord and each drain")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="of the stored batches")
    parser.add_argument("--suspended", type=int, default=100_000, help="jobs beside the drain")
    parser.add_argument("--sends", type=int, default=100, help="in each round")
    parser.add_argument("--slots", type=int, default=8, help="of our one worker")
    parser.add_argument("--celery-pool", choices=CELERY_POOLS, default="solo", help="how it gets two processes")
    options = parser.parse_args()
    for database in installed(options.db):
        with SERVERS[database](durable=True) as server:
            for name in options.only:
                MEASURES[name](server, database, options)


if __name__ == "__main__":
    main()
