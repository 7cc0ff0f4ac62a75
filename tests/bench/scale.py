"""queueops against itself: a full table, several workers, idling, memory, and recovery after kill -9."""

import argparse
import contextlib
import random
import resource
import statistics
import time
from collections import Counter, defaultdict

import psutil

from tests.bench.harness import new_database, setting, stamps, trial, trial_on, worker
from tests.support.servers import SERVERS

JOBS = 20_000


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def megabytes(processes):
    """Pages that several of them share count once."""
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def fill(contender):
    """Add jobs in one state, each with an event, by doubling one real job. Statistics stay as they were before."""
    from django.db import connection

    from queueops.models import Event, Job
    from tests.bench import tasks

    state, count = setting("state"), setting("rows")
    task = tasks.limited if state == "blocked" else tasks.job
    seed = task.using(priority=100, run_after=86400 if state == "scheduled" else 0).enqueue()
    if state == "blocked":  # The seed stays ready: it will run, and hold the limit's one place.
        seed = task.using(priority=100).enqueue()
    Job.objects.filter(id=seed.id).update(state=state)
    vacuum(contender, keep_on=False)
    columns = ", ".join(connection.ops.quote_name(field.column) for field in Job._meta.concrete_fields[1:])
    with connection.cursor() as cursor:
        have = 1
        while have < count:
            more = min(have, count - have)
            copy = f"SELECT {columns} FROM queueops_job WHERE id >= {seed.id} LIMIT {more}"
            cursor.execute(f"INSERT INTO queueops_job ({columns}) {copy}")
            have += more
        cursor.execute(
            "INSERT INTO queueops_event (job_id, at, kind, state) "
            f"SELECT id, enqueued_at, 'enqueued', state FROM queueops_job WHERE id > {seed.id}"
        )
        if connection.vendor != "mysql":  # The load's own writing is not the worker's to pay for.
            cursor.execute("CHECKPOINT" if connection.vendor == "postgresql" else "PRAGMA wal_checkpoint(TRUNCATE)")
    assert Event.objects.count() >= count


def vacuum(contender, keep_on=True):
    from django.db import connection

    statements = {
        "postgresql": ["VACUUM ANALYZE", f"ALTER TABLE queueops_job SET (autovacuum_enabled = {keep_on})"],
        "mysql": ["ANALYZE TABLE queueops_job, queueops_event"],
        "sqlite": ["ANALYZE"],
    }
    with connection.cursor() as cursor:
        for sql in statements[connection.vendor]:
            cursor.execute(sql)


def drain(contender):
    """Jobs a second, and the smallest share of them that any worker took."""
    import queueops
    from queueops.models import Job

    queueops.pause("default")
    first = Job.objects.order_by("id").values_list("id", flat=True).last() or 0
    contender.enqueue_many([0] * JOBS)
    batch = Job.objects.filter(id__gt=first)
    last = batch.order_by("id").last()
    with contextlib.ExitStack() as stack:
        wait_for_workers(stack, setting("workers", 1))
        queueops.resume("default")
        while Job.objects.get(id=last.id).state != "completed" or batch.exclude(state="completed").exists():
            time.sleep(0.2)
    rows = list(batch.values_list("started_at", "changed_at", "worker"))
    rate = JOBS / (max(row[1] for row in rows) - min(row[0] for row in rows)).total_seconds()
    shares = Counter(row[2] for row in rows)
    return rate, min(shares.values()) / JOBS if len(shares) == setting("workers", 1) else 0


def wait_for_workers(stack, count):
    from queueops.models import Worker

    processes = [stack.enter_context(worker()) for _ in range(count)]
    while Worker.objects.filter(pid__in=[process.pid for process in processes]).count() < count:
        time.sleep(0.1)
    time.sleep(1 + count / 2)  # For the executors to start.
    return processes


def idle(contender):
    """Percent of a core and megabytes, for all of an idle worker's processes, after it has done some work."""
    contender.enqueue_many([*[0] * 2000, 1])
    with worker() as process:
        stamps(1)
        time.sleep(2)
        processes = family(process)
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        time.sleep(20)
        return (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / 20 * 100, megabytes(processes)


def recovery(contender):
    """Seconds from kill -9 of a worker to its job's new start on the other: the median and the worst of five."""
    from queueops.models import Job, Worker
    from tests.bench import tasks

    seconds = []
    for round_number in range(5):
        with contextlib.ExitStack() as stack:
            processes = {process.pid: process for process in wait_for_workers(stack, 2)}
            job = tasks.long.using(max_attempts=2).enqueue(1)
            stamps(2 * round_number + 1)
            time.sleep(random.random())
            owner = processes[Worker.objects.get(id=Job.objects.get(id=job.id).worker).pid]
            killed = time.monotonic()
            owner.kill()
            seconds.append(stamps(2 * round_number + 2)[-1][1] - killed)
    return statistics.median(seconds), max(seconds)


def bulk_memory(contender):
    """Megabytes that enqueue_many adds to the process's peak, and its seconds."""
    contender.enqueue_many([0] * 10)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic()
    contender.enqueue_many(range(setting("rows")))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024, time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="sqlite,postgresql")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=9, help="of the backlog measure")
    parser.add_argument("--measure", default="backlog,workers,idle,recovery,bulk_memory")
    options = parser.parse_args()
    for database in options.db.split(","):
        with SERVERS[database](durable=True) as server:
            for measure in options.measure.split(","):
                for line in report(server, measure, options):
                    print(f"{database:11}{line}", flush=True)


def report(server, measure, options):
    if measure == "backlog":
        yield from backlog(server, options)
    elif measure == "workers":
        rounds = [[trial(server, "scale.drain", workers=count) for count in (1, 4)] for _ in range(3)]
        one, four = (statistics.median(rate for rate, _ in column) for column in zip(*rounds, strict=True))
        least = min(share for _, (_, share) in rounds)
        yield f"four workers: {four:,.0f} jobs/s, {four / one:.2f}x one's {one:,.0f}; the smallest share is {least:.0%}"
    else:
        yield {
            "idle": "idle: {:.1f}% of a core, {:.0f} MB",
            "recovery": "restart after kill -9: median {:.2f} s, worst {:.2f} s",
            "bulk_memory": f"enqueue_many of {options.rows:,}: " + "{:.0f} MB more at the peak, {:.0f} s",
        }[measure].format(*trial(server, f"scale.{measure}", rows=options.rows))


def backlog(server, options):
    """Drain an empty table and each full one in turn: first just as the load left it, then vacuumed and analyzed."""
    wide = {"flags": ["--concurrency", "100"]}
    with contextlib.ExitStack() as stack:
        full = {state: stack.enter_context(new_database(server)) for state in ("completed", "scheduled", "blocked")}
        for age, prepare in (("stale", "scale.fill"), ("fresh", "scale.vacuum")):
            for state, database in full.items():
                trial_on(database, prepare, state=state, rows=options.rows)
            rates = defaultdict(list)
            for _ in range(options.rounds):
                rates["empty"].append(trial(server, "scale.drain", **wide)[0])
                for state, database in full.items():
                    rates[state].append(trial_on(database, "scale.drain", **wide)[0])
            for state, values in rates.items():
                ratio = statistics.median(values) / statistics.median(rates["empty"])
                yield f"{state}, {age} statistics: {ratio:.2f}x ({', '.join(f'{value:.0f}' for value in values)})"


if __name__ == "__main__":
    main()
