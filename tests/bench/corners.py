"""What a plain drain does not show, for this checkout and for any other version, in interleaved rounds."""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time

import psutil

from tests.bench import compare
from tests.bench.harness import setting, stamps, trial, worker
from tests.bench.ratios import OURS, copy_of
from tests.support.servers import SERVERS

WRITERS = 16


def decay(contender):
    """The rate of the last tenth of 100,000 jobs over that of the first, while another transaction stays open."""
    from django.db import connection, connections

    count, tenth = 100_000, 10_000
    contender.enqueue_many([number + 1 if (number + 1) % tenth < 2 else 0 for number in range(count)])
    other = connections.create_connection(connection.alias).cursor()
    other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    other.execute("SELECT COUNT(*) FROM auth_permission")
    with worker() as process:
        starts = dict(stamps(20, process=process))
    return (starts[tenth] - starts[1]) / (starts[count] - starts[count - tenth])


def urgent(contender):
    """The median and the longest of 30 waits, in ms, of an urgent job behind a backlog of quick ones."""
    from tests.bench import workloads

    contender.enqueue_many([1, *[0] * setting("count")])
    gaps = random.Random(1)
    with worker() as process:
        stamps(1, process=process)
        for _ in range(30):
            time.sleep(gaps.uniform(0.04, 0.08))
            workloads.pause.using(priority=10).enqueue(time.monotonic(), 0)
        seen = stamps(31)[1:]
        assert contender.unfinished(), "The backlog ran out."
    waits = [(start - stamp) * 1000 for stamp, start in seen]
    return statistics.median(waits), max(waits)


def turned_slow(contender):
    """The ms until 16 slow jobs have all started on two workers, after 3,000 quick jobs of the same task."""
    import queueops
    from tests.bench.workloads import pause

    with worker(), worker():
        pause.enqueue(1, 0)
        stamps(1)
        time.sleep(2)
        queueops.enqueue_many([*[pause.prepare(0, 0)] * 3000, *[pause.prepare(2, 600)] * 16])
        starts = [start for _, start in stamps(17)[1:]]
    return (max(starts) - min(starts)) * 1000


def line_in_a_flood(contender):
    """The ms that one line of 100 jobs takes, ahead of a backlog of quick jobs."""
    import queueops
    from tests.bench.workloads import noop, ordered

    warm_up = [noop.prepare(0, 0)] * 2000
    queueops.enqueue_many([*warm_up, *[ordered.prepare(1, 0)] * 100, *[noop.prepare(0, 0)] * 30_000])
    with worker() as process:
        starts = [start for _, start in stamps(100, process=process)]
    return (max(starts) - min(starts)) * 1000


def isolated(contender):
    """Jobs a second with isolate=True."""
    return compare.drain(contender)


def memory(contender):
    """The MB of a worker with --processes 4, in a project of 400 MB, after 5,000 jobs. Shared pages count once."""
    contender.enqueue_many([*[0] * 5000, 1])
    with worker() as process:
        stamps(1, process=process)
        time.sleep(8)  # for executors that are started afresh
        tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        return sum(each.memory_full_info().pss for each in tree) / 2**20


def _commit_for(contender, seconds, counts):
    from django.db import transaction

    count, deadline = 0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        with transaction.atomic():
            contender.workload.task.using(queue_name="unserved").enqueue(0, 0)
        count += 1
    counts.put(count)


def writers(contender):
    """Commits a second of 16 processes that each enqueue a job in a transaction, beside an idle worker."""
    from django.db import connection

    context, seconds = multiprocessing.get_context("fork"), 3
    counts = context.Queue()
    if setting("slow_disk"):  # Each flush of the log then waits for a millisecond first.
        for change in ("commit_delay = 1000", "commit_siblings = 0"):
            connection.cursor().execute(f"ALTER DATABASE {connection.settings_dict['NAME']} SET {change}")
    connection.close()
    with worker():
        time.sleep(2)
        for _ in range(WRITERS):
            context.Process(target=_commit_for, args=[contender, seconds, counts]).start()
        return sum(counts.get(timeout=30) for _ in range(WRITERS)) / seconds


MEASURES = {
    "decay": ("decay", {}),
    "urgent": ("urgent", {"count": 60_000}),
    "urgent_behind_queries": ("urgent", {"count": 15_000, "workload": "query"}),
    "turned_slow": ("turned_slow", {}),
    "line_in_a_flood": ("line_in_a_flood", {}),
    "isolated": ("isolated", {"count": 60, "workload": "isolated"}),
    "memory": ("memory", {"megabytes": 340, "flags": ["--processes=4"]}),
    "writers": ("writers", {"flags": ["--queues=default"]}),
    "writers_on_a_slow_disk": ("writers", {"flags": ["--queues=default"], "slow_disk": True}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("trees", nargs="*", metavar="TREE", help="another checkout's directory, or a commit")
    add("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    add("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, SERVERS["postgresql"](durable=True) as server:
        code = {tree: copy_of(tree, tempfile.mkdtemp(dir=scratch)) for tree in [OURS, *options.trees]}
        for name in options.measures:
            function, details = MEASURES[name]
            details = {"workload": "noop", "slots": 8, "conn_max_age": 0} | details
            print(f"{name}: {globals()[function].__doc__}")
            figures = {tree: [] for tree in code}
            for _ in range(options.rounds):
                for tree, values in figures.items():
                    values.append(trial(server, f"corners.{function}", "queueops-workload", code=code[tree], **details))
            for tree, values in figures.items():
                for column in zip(*[each if isinstance(each, list) else [each] for each in values], strict=True):
                    rounds = ", ".join(f"{value:.2f}" for value in column)
                    print(f"{statistics.median(column):12,.2f}  {tree} ({rounds})", flush=True)


if __name__ == "__main__":
    main()
