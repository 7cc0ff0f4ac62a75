"""Drain rates side by side, in interleaved rounds on durable databases, and the ratios of their medians.

Each kind of job is set against a peer, or against our job that does nothing. For queueops and for Celery at its
defaults, the database has Django's CONN_MAX_AGE of 0. "Far" adds a millisecond to each round trip of the worker's.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from tests.bench import compare
from tests.bench.harness import installed, setting, trial
from tests.bench.redis_server import Redis
from tests.support.releases import RELEASES, ROOT, export
from tests.support.servers import SERVERS

OURS, RELEASE = "this checkout", "last release"
CELERY, TUNED_CELERY, DBOS, PGQUEUER = "celery", "celery keeping connections", "dbos", "pgqueuer"
CELERY_ON_POSTGRESQL, HUEY, DJ_QUEUE = "celery-on-postgresql", "huey", "dj-queue"
# Two processes that keep their connections, with Celery's default of early acks and with late ones.
PREFORK, PREFORK_LATE = "celery prefork", "celery prefork acks_late"
MOVED, MOVED_LATE = "celery-on-queueops", "celery-on-queueops acks_late"
PEERS = (
    PREFORK,
    PREFORK_LATE,
    MOVED,
    MOVED_LATE,
    CELERY,
    TUNED_CELERY,
    CELERY_ON_POSTGRESQL,
    DBOS,
    PGQUEUER,
    HUEY,
    DJ_QUEUE,
)
DEFAULT_SLOTS = 8
# The jobs in each workload's first run. It is not counted: it finds how many more would take --seconds.
FIRST_RUN = {"noop": 2000, "steps": 200, "failing": 500, "limited": 1000}
FIRST_RUN |= {"query": 300, "atomic": 300, "log": 1000, "async": 2000, "mixed": 300}
FIRST_RUN |= {"careful": 300, "ordered": 1000, "waits": 200, "isolated": 20}


@dataclass(frozen=True)
class Run:
    database: str
    workload: str
    slots: int = DEFAULT_SLOTS
    who: str = OURS
    far: bool = False

    def __str__(self):
        return f"{self.database:11}{self.workload:9}{'far' if self.far else '':4}"


@dataclass(frozen=True)
class Ratio:
    ours: Run
    other: Run
    target: float | None


def ratio(ours, target, **differences):
    return Ratio(ours, replace(ours, **differences), target)


TARGETS = [
    ratio(Run("postgresql", "noop"), 1.2, who=PGQUEUER),
    ratio(Run("postgresql", "noop", far=True), 0.9, who=PGQUEUER),
    ratio(Run("postgresql", "query"), 2, who=TUNED_CELERY),
    *(ratio(Run("postgresql", "query"), None, who=who) for who in (CELERY, CELERY_ON_POSTGRESQL, DBOS)),
    ratio(Run("postgresql", "query", who=MOVED), 0.8, who=PREFORK),
    ratio(Run("postgresql", "query", who=MOVED_LATE), 0.8, who=PREFORK_LATE),
    ratio(Run("postgresql", "mixed"), 1.2, who=TUNED_CELERY),
    *(ratio(Run("postgresql", "mixed"), None, who=who) for who in (CELERY, DBOS)),
    ratio(Run("postgresql", "steps"), 2, who=DBOS),
    ratio(Run("postgresql", "steps", far=True), 3, who=DBOS),
    ratio(Run("postgresql", "waits", far=True), None, far=False),
    *(
        ratio(Run("postgresql", workload), None, workload="noop")
        for workload in ("careful", "log", "async", "failing", "limited", "ordered", "atomic", "isolated")
    ),
    ratio(Run("sqlite", "noop"), 2.5, who=HUEY),
    ratio(Run("mariadb", "noop"), 3, who=DJ_QUEUE),
]


def verified_drain(contender):
    rate = compare.drain(contender)
    contender.verify(setting("count"))
    return rate


def main():
    options = parse_options()
    ratios = chosen_ratios(options)
    print(", ".join(f"{name} {version(name)}" for name in ("django", "psycopg", "celery", "dbos")), flush=True)
    with tempfile.TemporaryDirectory() as scratch, Redis() as redis:
        runs = list(dict.fromkeys(run for each in ratios for run in (each.ours, each.other)))
        code = {who: copy_of(who, tempfile.mkdtemp(dir=scratch)) for who in {run.who for run in runs} - set(PEERS)}
        for database in dict.fromkeys(run.database for run in runs):
            with SERVERS[database](durable=True) as server:
                rates = measure(server, redis, [run for run in runs if run.database == database], code, options)
            report(rates, [each for each in ratios if each.ours.database == database])


def parse_options():
    def some_of(names):
        def check(text):
            if unknown := set(text.split(",")) - set(names):
                raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))} is not one of {', '.join(names)}")
            return text

        return check

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workloads", type=some_of(FIRST_RUN), default=",".join(FIRST_RUN), help="(default: %(default)s)")
    add("--db", type=some_of(SERVERS), default=",".join(SERVERS), help="(default: %(default)s)")
    add("--beside", metavar="TREE", help="set each kind of job against this commit or checkout, in place of the peers")
    add("--celery-tasks", action="store_true", help="only Celery's tasks, on queueops and on Redis")
    add("--rounds", type=int, default=5, help="(default: %(default)s)")
    add("--seconds", type=float, default=2.5, help="about how long each drain takes, at least (default: %(default)s)")
    return parser.parse_args()


def chosen_ratios(options):
    databases, workloads = installed(options.db), options.workloads.split(",")
    chosen = [each for each in TARGETS if each.ours.database in databases and each.ours.workload in workloads]
    chosen = [each for each in chosen if (each.ours.who != OURS) == options.celery_tasks]
    if options.beside:
        chosen = [ratio(ours, None, who=options.beside) for ours in dict.fromkeys(each.ours for each in chosen)]
    return chosen or sys.exit("No target has these workloads and databases.")


def copy_of(who, directory):
    """Every version runs from a copy of its package alone, so that an edit during the benchmark changes nothing."""
    tree = ROOT if who == OURS else Path(who)
    if (tree / "queueops").is_dir():
        shutil.copytree(tree / "queueops", Path(directory, "queueops"))
    else:
        export([*RELEASES.values()][-1] if who == RELEASE else who, directory)
    return directory


def measure(server, redis, runs, code, options):
    def drain(run, count):
        details = {"count": count, "slots": run.slots, "workload": run.workload, "far": run.far}
        details["conn_max_age"] = 600 if run.who in PEERS and run.who != CELERY else 0
        if run.who not in PEERS:
            return trial(server, "ratios.verified_drain", "queueops-workload", code=code[run.who], **details)
        if run.who in (PREFORK, PREFORK_LATE, MOVED, MOVED_LATE):
            details |= redis.for_celery("prefork") | {"acks_late": run.who.endswith("acks_late")}
        elif run.who.startswith(CELERY):
            details |= redis.for_celery()
        return trial(server, "ratios.verified_drain", run.who.split()[0], **details)

    counts = {run: FIRST_RUN[run.workload] for run in runs}
    counts = {run: max(count, round(drain(run, count) * options.seconds)) for run, count in counts.items()}
    rates = defaultdict(list)
    for number in range(options.rounds):
        for run in reversed(runs) if number % 2 else runs:  # So that none always follows the same other.
            rates[run].append(drain(run, counts[run]))
    return rates


def report(rates, ratios):
    medians = {run: statistics.median(values) for run, values in rates.items()}
    for run, values in rates.items():
        print(f"{run}{medians[run]:8,.0f} jobs/s  {run.who:28} ({', '.join(f'{value:.0f}' for value in values)})")
    for each in ratios:
        figure = medians[each.ours] / medians[each.other]
        by_round = [ours / other for ours, other in zip(rates[each.ours], rates[each.other], strict=True)]
        other = f"our {each.other.workload}" if each.other.who == OURS else each.other.who
        verdict = f"  target {each.target}x  {'holds' if figure >= each.target else 'MISSED'}" if each.target else ""
        print(f"{each.ours}{figure:8.2f}x {other:27} (rounds: {min(by_round):.2f} to {max(by_round):.2f}){verdict}")
    print(flush=True)


if __name__ == "__main__":
    main()
