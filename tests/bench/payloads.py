"""Time the pages that list 50 dead jobs, with small payloads and with 900 kB ones: python -m tests.bench.payloads

It needs only the project's test extra, and starts its own servers.
"""

# ruff: noqa: E402
import argparse
import logging
import os
import statistics
import time

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"

import django

django.setup()

from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

import queueops
from queueops.testing import run_jobs
from tests.support.databases import connected_to
from tests.support.servers import SERVERS

JOBS, REQUESTS = 50, 15
LINES = {"small": 1, "900 kB": 9_400}
PAGES = {
    "Jobs": "/queue/jobs/",
    "Dead letters": "/queue/dead/",
    "Overview": "/queue/",
    "Admin": "/admin/queueops/job/",
    "A search that matches every error": "/queue/jobs/?q=refused",
    "A search that matches every payload": "/queue/jobs/?q=shop=7",
}


@queueops.task(max_attempts=1)
def import_orders(shop, api_key, lines):
    raise ValueError(f"{api_key} was refused")


def median_ms(client, path):
    times = []
    for _ in range(1 + REQUESTS):
        started = time.perf_counter()
        response = client.get(path)
        times.append((time.perf_counter() - started) * 1000)
        assert response.status_code == 200 and "import_orders" in response.text and "sk_live" not in response.text
    return statistics.median(times[1:])


def measure(server, name, size):
    with connected_to(server.create_database(name)):
        call_command("migrate", verbosity=0)
        lines = [{"sku": os.urandom(16).hex(), "title": os.urandom(16).hex(), "count": 2} for _ in range(size)]
        for number in range(JOBS):
            import_orders.enqueue(shop=7, api_key=f"sk_live_{number:020}", lines=lines)
        run_jobs()
        client = Client()
        client.force_login(User.objects.create_superuser("bench"))
        return {page: median_ms(client, path) for page, path in PAGES.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", nargs="+", choices=list(SERVERS), default=list(SERVERS))
    logging.disable()
    for vendor in parser.parse_args().db:
        with SERVERS[vendor](durable=True) as server:
            small, large = (measure(server, f"bench{size}", size) for size in LINES.values())
        print(f"\n| {vendor}, median ms | {' | '.join(LINES)} | ratio |\n|---|---:|---:|---:|")
        for page in PAGES:
            print(f"| {page} | {small[page]:.0f} | {large[page]:.0f} | {large[page] / small[page]:.1f} |")


if __name__ == "__main__":
    main()
