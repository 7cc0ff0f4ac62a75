"""Time every page, poll and admin list at 100,000 jobs and again at 1,000,000: python -m tests.bench.dashboard

Each answer must come within 150 ms (warm, p95 of 20 requests) and within 3 times its time at the smaller size.
It needs only the project's test extra, starts its own PostgreSQL, and exits with 1 on a miss.
"""

# ruff: noqa: E402
import argparse
import os
import statistics
import sys
import time

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"

import django

django.setup()

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client

from queueops.models import Job
from queueops.queries.jobs import causes
from queueops.rules.states import State
from tests.bench import dashboard_data
from tests.support.databases import connected_to
from tests.support.servers import SERVERS

LIMIT_MS, LIMIT_RATIO, REQUESTS = 150, 3, 20
POLL = {"HX-Request": "true", "HX-Trigger": "poll"}


def targets():
    """The name, path and headers of each request."""
    job = Job.objects.filter(state="dead").latest("changed_at")
    quarantined = Job.objects.filter(state="quarantined").latest("changed_at")
    middle = Job.objects.get(id=(Job.objects.earliest("id").id + Job.objects.latest("id").id) // 2)
    pages = ["", "jobs/", "leases/", "quarantine/", "dead/", "retrying/", "workers/", "queues/", "schedules/", "audit/"]
    polled = {page.rstrip("/") or "overview": page for page in pages}
    polled |= {"job": f"jobs/{job.id}/", "tasks": "task/", "task": f"task/?name={job.task}"}
    group = causes.groups(State.DEAD, 1)[0].key
    others = {
        "overview, 24 h": "?period=24h",
        "overview, 7 d": "?period=7d",
        "task, 7 d": f"task/?name={job.task}&period=7d",
        "dead letters of a group": f"dead/?group={group}",
        "job, quarantined": f"jobs/{quarantined.id}/",
        "jobs of a state": "jobs/?state=completed",
        "jobs of a queue": f"jobs/?queue={job.queue}",
        "jobs of a task": f"jobs/?task={job.task}",
        "jobs of a tenant": f"jobs/?tenant={job.tenant}",
        "tenants": "tenants/",
        "jobs of a cause": f"jobs/?cause={job.cause}",
        "jobs of a worker": f"jobs/?worker={job.worker}",
        "jobs halfway back": f"jobs/?until={middle.changed_at:%Y-%m-%dT%H:%M:%S}",
        "search by id": f"jobs/?q={middle.id}",
        "search, many matches": "jobs/?q=refused",
        "search, no match": "jobs/?q=nowhere",
        "search in dead letters": "jobs/?q=nowhere&state=dead",
        "search in a queue": f"jobs/?q=nowhere&queue={job.queue}",
        "bulk count of a cause": f"bulk/?action=requeue&scope=matching&state=dead&cause={job.cause}",
        "enqueue": "enqueue/",
        "metrics": "metrics",
    }
    admin = {
        "jobs": "job/",
        "jobs of a state": "job/?state=dead",
        "jobs of a queue": f"job/?queue={job.queue}",
        "job search": "job/?q=nowhere",
        "job": f"job/{job.id}/change/",
        "events": "event/",
        "event search": "event/?q=nowhere",
        "workers": "worker/",
    }
    yield from ((name, f"/queue/{path}", {}) for name, path in (polled | others).items())
    yield from ((f"poll: {name}", f"/queue/{path}", POLL) for name, path in polled.items())
    yield from ((f"admin: {name}", f"/admin/queueops/{path}", {}) for name, path in admin.items())


def p95(client, path, headers):
    times = []
    for _ in range(1 + REQUESTS):
        started = time.perf_counter()
        response = client.get(path, headers=headers)
        times.append((time.perf_counter() - started) * 1000)
        assert response.status_code == 200, (path, response.status_code)
        assert 'class="callout bad" role="alert"' not in response.text, path
    return sorted(times[1:])[round(REQUESTS * 0.95) - 1]


def measure(vendor, sizes, only):
    """Each target's p95 at each size, in one database that grows."""
    results = {}
    with SERVERS[vendor](durable=True) as server, connected_to(server.create_database("bench")):
        if vendor == "sqlite":
            connection.cursor().execute("PRAGMA journal_mode=WAL")
        call_command("migrate", verbosity=0)
        client = Client()
        client.force_login(User.objects.create_superuser("bench"))
        for size in sizes:
            print(f"{vendor}: {size:,} jobs", file=sys.stderr, flush=True)
            dashboard_data.grow_to(size, sizes[-1])
            for name, path, headers in targets():
                if only in name:
                    results.setdefault(name, []).append(p95(client, path, headers))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", nargs="+", choices=["sqlite", "postgresql"], default=["sqlite", "postgresql"])
    parser.add_argument("--jobs", type=int, default=1_000_000, help="the larger size; the smaller is a tenth of it")
    parser.add_argument("--only", default="", help="only the rows whose name holds this text")
    options = parser.parse_args()
    sizes = [options.jobs // 10, options.jobs]
    results = {vendor: measure(vendor, sizes, options.only) for vendor in options.db}

    print("| p95, ms |", *(f"{vendor}, {size:,} |" for vendor in results for size in sizes))
    print("|---|" + "---:|" * 2 * len(results))
    for name in results[options.db[0]]:
        print(f"| {name} |", *(f"{ms:.0f} |" for found in results.values() for ms in found[name]))
    misses = []
    for vendor, found in results.items():
        times, ratios = [large for _, large in found.values()], [large / small for small, large in found.values()]
        summary = (
            f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms, worst ratio {max(ratios):.1f}"
        )
        print(f"\n{vendor} at {sizes[1]:,} jobs: {summary}")
        missed = (name for name, (small, large) in found.items() if large > min(LIMIT_MS, LIMIT_RATIO * small))
        misses += [f"{name} on {vendor}" for name in missed]
    return f"Missed: {'; '.join(misses)}" if misses else 0


if __name__ == "__main__":
    sys.exit(main())
