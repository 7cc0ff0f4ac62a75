"""Flow control: how much of a rate is used, how fast lines drain, and what held jobs and tenants cost."""

import argparse
import contextlib
import statistics
import time

from tests.bench.harness import installed, new_database, setting, stamps, trial, trial_on, worker
from tests.support.servers import SERVERS

MEASURES = ("rates", "lines", "held", "paused", "tenants", "noisy")
WORKERS, WATCH = 4, 10  # for a rate; seconds
LINES, JOBS = 1000, 10_000
TENANTS_JOBS = 30_000


def share_of_rate(contender):
    """The share of the rate that was used over whole seconds, and the most claims in any one second."""
    import queueops
    from queueops.fields import SECOND, to_micros
    from queueops.models import Event
    from tests.bench import tasks

    rate, task = setting("rate"), tasks.RATED[setting("rate")]
    with contextlib.ExitStack() as stack:
        for _ in range(WORKERS):
            stack.enter_context(worker())
        time.sleep(5)
        queueops.enqueue_many(task.prepare() for _ in range(rate * (WATCH + 5)))
        time.sleep(WATCH + 3)
    times = sorted(map(to_micros, Event.objects.filter(kind="claimed").values_list("at", flat=True)))
    # From each start to the one that is so many windows later. A count in a fixed span would round up to a whole burst.
    spans = [last - first for first, last in zip(times, times[rate * (WATCH - 2) :], strict=False)]
    most, first = 0, 0
    for last, at in enumerate(times):
        while times[first] < at - SECOND:
            first += 1
        most = max(most, last - first + 1)
    return (WATCH - 2) * SECOND / statistics.median(spans), most


def drain(contender):
    """Jobs a second, from the first start to the last."""
    import queueops
    from tests.bench import tasks

    marks = [1, *[0] * (JOBS - 2), 1]
    if setting("ordered"):
        queueops.enqueue_many(tasks.ordered.prepare(n % LINES, stamp) for n, stamp in enumerate(marks))
    else:
        contender.enqueue_many(marks)
    with worker() as process:
        (_, first), (_, last) = stamps(2, process=process)
        time.sleep(0.2)
    return JOBS / (last - first)


def drain_of_tenants(contender):
    """Jobs a second, from the first claim to the last completion. Turns decide which jobs those are."""
    from django.db.models import Max, Min

    import queueops
    from queueops.models import Event, Job
    from tests.bench import tasks

    count = setting("tenants")
    tenants = (f"tenant {number % count}" if count else None for number in range(TENANTS_JOBS))
    queueops.enqueue_many(tasks.job.using(tenant=tenant).prepare(0) for tenant in tenants)
    with worker():
        while Job.objects.filter(state__in=["ready", "running"]).exists():
            time.sleep(0.5)
    times = Event.objects.exclude(kind="enqueued").aggregate(first=Min("at"), last=Max("at"))
    return TENANTS_JOBS / (times["last"] - times["first"]).total_seconds()


def beside_a_noisy_tenant(contender):
    """For each of 20 jobs of other tenants: which freed slot it got, and the seconds that it waited."""
    import queueops
    from queueops.models import Event
    from tests.bench import tasks

    queueops.enqueue_many(tasks.slow.using(tenant="noisy").prepare() for _ in range(setting("held")))
    found = []
    with worker():
        time.sleep(3)
        for number in range(20):
            job = tasks.slow.using(tenant=f"{'az'[number % 2]} {number}").enqueue()
            job.get_result(timeout=60)
            enqueued, claimed, _ = job.events.order_by("id")
            slot = Event.objects.filter(kind="claimed", id__gt=enqueued.id, id__lte=claimed.id).count()
            found.append((slot, (claimed.at - enqueued.at).total_seconds()))
    return found


def hold(contender):
    """Half behind a delayed head in each of many lines, and half under as many rates of one a day."""
    import queueops
    from queueops.models import Job
    from queueops.store import db
    from tests.bench import tasks

    each, keys = setting("held") // 2, setting("keys")
    queueops.enqueue_many(tasks.ordered.using(run_after=86400).prepare(n) for n in range(keys))
    queueops.enqueue_many(tasks.ordered.prepare(n % keys) for n in range(each))
    queueops.enqueue_many(tasks.daily.prepare(n % keys) for n in range(each + keys))
    with worker():
        while Job.objects.filter(state__in=["ready", "running"]).exists():
            time.sleep(0.5)
        time.sleep(2)
    if db.vendor().connection.vendor == "postgresql":
        db.vendor().execute("VACUUM ANALYZE")  # Or autovacuum would do it during one of the drains.
    return Job.objects.filter(state="blocked").count()


def pause(contender):
    """The seconds until a worker has taken a paused task's backlog off the path of its claims."""
    import queueops
    from queueops.models import Job
    from queueops.store import db
    from tests.bench import tasks

    queueops.enqueue_many(tasks.broken.prepare() for _ in range(setting("held")))
    queueops.pause(task=tasks.broken)
    with worker():
        began = time.monotonic()
        while Job.objects.filter(state="ready").exists():
            time.sleep(2)
        seconds = time.monotonic() - began
    if db.vendor().connection.vendor == "postgresql":
        db.vendor().execute("VACUUM ANALYZE")
    return seconds


def report(database, label, rounds, target):
    plain, ours = map(statistics.median, zip(*rounds, strict=True))
    ratios = [other / base for base, other in rounds]
    verdict = f"target {target}x {'holds' if ours / plain >= target else 'MISSED'}"
    said = f"{ours:,.0f} jobs/s, {ours / plain:.2f}x of {plain:,.0f} (rounds: {min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{database:11}{label}: {said}  {verdict}", flush=True)


def measure(server, database, options):
    for rate in (10, 500) if "rates" in options.only else ():
        share, most = trial(server, "flow.share_of_rate", rate=rate)
        print(f"{database:11}{rate}/s: {share:.1%} used, at most {most} claims in a second", flush=True)
    if "lines" in options.only:
        rounds = [[trial(server, "flow.drain", ordered=n) for n in (0, 1)] for _ in range(options.rounds)]
        report(database, f"{LINES:,} lines", rounds, 0.5)
    if "held" in options.only:
        with new_database(server) as empty, new_database(server) as full:
            held = trial_on(full, "flow.hold", held=options.held, keys=options.keys)
            rounds = [[trial_on(each, "flow.drain") for each in (empty, full)] for _ in range(options.rounds)]
        report(database, f"beside {held:,} held jobs", rounds, 0.8)
    if "paused" in options.only:
        with new_database(server) as empty, new_database(server) as full:
            seconds = trial_on(full, "flow.pause", held=options.held)
            rounds = [[trial_on(each, "flow.drain") for each in (empty, full)] for _ in range(options.rounds)]
        report(database, f"beside {options.held:,} paused jobs, set aside in {seconds:.0f} s", rounds, 0.8)
    if "tenants" in options.only:
        counts = (0, 1, 100, 10_000)
        rounds = [[trial(server, "flow.drain_of_tenants", tenants=n) for n in counts] for _ in range(options.rounds)]
        for place, count in enumerate(counts[1:], 1):
            report(database, f"{count:,} tenants", [(each[0], each[place]) for each in rounds], 0.7)
    if "noisy" in options.only:
        slots, waits = zip(*trial(server, "flow.beside_a_noisy_tenant", held=options.held), strict=True)
        said = f"another's job gets freed slot {max(slots)} at the latest, after at most {max(waits) * 1000:.0f} ms"
        print(f"{database:11}beside one tenant's {options.held:,} jobs: {said}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="sqlite,postgresql,mariadb")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--rounds", type=int, default=5, help="of each drain")
    parser.add_argument("--held", type=int, default=1_000_000)
    parser.add_argument("--keys", type=int, default=5000, help="lines, and as many rates, that hold those")
    options = parser.parse_args()
    for database in installed(options.db):
        with SERVERS[database](durable=True) as server:
            measure(server, database, options)


if __name__ == "__main__":
    main()
