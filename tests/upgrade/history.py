"""Have a release write jobs of every kind, and see the new code bring them to their ends."""

from collections import Counter

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.urls import reverse

from queueops.models import Job, Rollup
from tests.support.board import board
from tests.support.waiting import wait_until
from tests.upgrade.rows import wait_for_states

# Values that a change of a column's type or encoding would damage.
AWKWARD = {"text": "Zoë \0 🫖", "big": 2**80, "floats": [1e16, -0.0, 0.1]}

PAGES = ["overview", "jobs", "leases", "quarantine", "dead", "retrying", "workers", "queues", "schedules", "audit"]

STATES = {
    "completed": "completed",
    "atomic": "completed",
    "dead": "dead error",
    "retrying": "scheduled error",
    "refused": "quarantined permanent",
    "cancelled": "cancelled",
    "future": "scheduled",
    "paused": "ready",
    "unknown to its enqueuer": "ready",
    "between steps": "running",
    "inside a step": "running",
    "holding a limit": "running",
    "blocked": "blocked",
    "framework completed": "completed",
    "framework dead": "dead error",
    "framework paused": "ready",
}


def write_history(old):
    """Returns the ids by name. The worker is killed with three jobs in hand, so that nothing writes any more."""
    worker = old.start_worker("--queues", "default,mail")
    ids = old.script("jobs_of_every_kind", AWKWARD)
    board.wait_for("held", 3)
    wait_for_states(ids, STATES)
    wait_until(lambda: Rollup.objects.exists())
    kill(worker)
    return ids


def kill(worker):
    worker.kill()
    wait_until(lambda: sessions() == 1)  # The server may still be committing what the worker last sent.


def sessions():
    count = {
        "sqlite": "SELECT 1",
        "postgresql": "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = user",
        "mysql": "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE()",
    }
    with connection.cursor() as cursor:
        cursor.execute(count[connection.vendor])
        return cursor.fetchone()[0]


def assert_resumed(ids, old, new):
    """What the release had stored is what the jobs went on with, and no step ran again."""
    results = {name: Job.objects.get(id=job_id).result for name, job_id in ids.items()}
    assert repr(results["completed"]) == repr(results["paused"]) == repr(results["future"]) == repr(AWKWARD)
    assert results["between steps"] == [{"step": "charge", "by": old.name}, {"step": "mail", "by": new.name}]
    assert results["inside a step"] == [{"step": "charge", "by": old.name}, "sent"]
    assert results["holding a limit"] == results["blocked"] == new.name
    assert set(Counter((job_id, step) for job_id, step, _ in board.notes("steps")).values()) == {1}
    assert [job_id for job_id, _ in board.notes("runs")].count(ids["completed"]) == 1


def assert_pages_open(job_ids, batch_ids=()):
    """Returns the text of each page, by its address."""
    call_command("migrate", verbosity=0)  # For the web side's own tables: sessions and the admin's log.
    client = Client()
    client.force_login(User.objects.create_superuser("ana"))
    pages = [reverse(f"queueops:{name}") for name in [*PAGES, "batches", "held", "metrics"]]
    pages += [reverse(f"admin:queueops_{model}_changelist") for model in ("job", "event", "worker", "batch")]
    pages += [reverse("queueops:job", args=[job_id]) for job_id in job_ids]
    pages += [reverse("queueops:batch", args=[batch_id]) for batch_id in batch_ids]
    responses = {page: client.get(page) for page in pages}
    assert {page: response.status_code for page, response in responses.items()} == dict.fromkeys(pages, 200)
    return {page: response.text for page, response in responses.items()}
