"""A busy installation for the dashboard's benchmark, written in set-based SQL because real workers would take an hour.

40 tasks in 8 queues; 80% completed, 10% backlog, 4% scheduled, 4% dead from 40 causes; 10 workers holding 80 jobs;
three events for each job that has run; eight days of rollups.
"""

import random

from django.db import connection, transaction

from queueops.fields import SECOND
from queueops.models import Cause, Job, Rollup, Schedule, Worker
from queueops.rules import histograms
from queueops.store import db
from queueops.store.upkeep import rollups

TASKS, QUEUES, WORKERS, RUNNING = 40, 8, 10, 80
WEEK, HOUR = 7 * 86400 * SECOND, 3600 * SECOND
# Out of every 1,009 jobs, a prime, so that each task has some in each state.
TENANTS = 10_000
STATES = {"completed": 807, "cancelled": 19, "ready": 80, "blocked": 20, "scheduled": 40, "dead": 40, "quarantined": 3}
FRAME = '  File "/srv/shop/tasks.py", line 120, in deliver\n    response = provider.send(order, retries=0)\n'
TRACEBACK = f"Traceback (most recent call last):\n{FRAME * 8}ConnectionError: the provider refused order "


def grow_to(size, largest):
    """Add older jobs behind those that are there."""
    now, first = db.vendor().now, Job.objects.count() + 1
    bounds = [sum(list(STATES.values())[: n + 1]) for n in range(len(STATES))]
    state = " ".join(f"WHEN n % 1009 < {bound} THEN '{name}'" for name, bound in zip(STATES, bounds, strict=True))
    failed = "(s IN ('dead', 'quarantined') OR s = 'scheduled' AND n % 3 = 0)"
    ran = f"(s IN ('completed', 'running') OR {failed})"
    columns = {
        "id": f"{largest} + 1 - n",
        "task": f"'shop.task_' || (n % {TASKS})",
        "queue": f"'queue_' || (n % {QUEUES})",
        "tenant": f"'tenant ' || (n % {TENANTS})",
        "payload": """'[[],{"order_id":' || n || ',"to":"customer' || n || '@example.com","token":"tok_123456"}]'""",
        "state": "s",
        "reason": f"CASE WHEN s = 'quarantined' THEN 'uncertain' WHEN {failed} THEN 'error' ELSE '' END",
        "error": f"CASE WHEN {failed} THEN '{TRACEBACK}' || n ELSE '' END",
        "cause": f"CASE WHEN {failed} THEN 'abcdefabcdef0' || (100 + n % {TASKS}) END",
        "attempts": f"CASE WHEN {ran} THEN 1 ELSE 0 END",
        "worker": f"CASE WHEN {ran} THEN 'web:' || (n % {WORKERS}) || ':abc' ELSE '' END",
        "token": "CASE WHEN s = 'running' THEN n END",
        "lease_expires_at": f"CASE WHEN s = 'running' THEN {now + HOUR} END",
        "gate": "CASE WHEN s = 'blocked' THEN 'limit' END",
        "gate_key": "CASE WHEN s = 'blocked' THEN 'customer ' || (n % 50) END",
        "run_after": f"CASE WHEN s = 'scheduled' THEN {now + HOUR} + n ELSE t END",
        **dict.fromkeys(("enqueued_at", "changed_at", "started_at"), "t"),
        "priority": 0,
        "nonce": "n",
        "max_attempts": 10,
        "provisional": "false",
        "known": "true",
        "on_crash": "'retry'",
        "backoff_base": 5,
        "backoff_max": 3600,
        "timeout": 3600,
    }
    columns = {name: str(value) for name, value in columns.items()}
    new = f"FROM queueops_job WHERE id <= {largest + 1 - first}"
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("PRAGMA cache_size = -500000" if connection.vendor == "sqlite" else "SET LOCAL jit = off")
        cursor.execute(
            f"""WITH RECURSIVE numbers(n) AS (
                SELECT CAST({size} AS BIGINT) UNION ALL SELECT n - 1 FROM numbers WHERE n > {first})
            INSERT INTO queueops_job ({", ".join(columns)}) SELECT {", ".join(columns.values())} FROM (
                SELECT n, {now} - n * {WEEK // largest} AS t, CASE WHEN n <= {RUNNING} THEN 'running' {state} END AS s
                FROM numbers) jobs"""
        )
        events = (
            "INSERT INTO queueops_event (job_id, at, kind, state, actor, token, attempt, detail, reason, note) "
            "SELECT id, changed_at,"
        )
        cursor.execute(f"{events} 'enqueued', 'ready', '', NULL, NULL, '', '', '' {new}")
        cursor.execute(f"{events} 'claimed', 'running', worker, id, 1, '', '', '' {new} AND attempts > 0")
        kind = "CASE state WHEN 'scheduled' THEN 'failed' ELSE state END"
        note = "CASE WHEN error <> '' THEN 'ConnectionError: the provider refused order ' || nonce ELSE '' END"
        ending = f"{kind}, state, worker, id, 1, error, reason, {note}"
        cursor.execute(f"{events} {ending} {new} AND attempts > 0 AND token IS NULL")
        cursor.execute(
            "INSERT INTO queueops_audit (at, actor, action, target, job_id, note) "
            f"SELECT changed_at, 'ann', 'cancel', task, id, 'duplicate' {new} AND state = 'cancelled'"
        )
        if first == 1:
            _surroundings(now)
    with connection.cursor() as cursor:  # What autovacuum would have done by now. SQLite is left without statistics.
        cursor.execute("PRAGMA cache_size = -2000" if connection.vendor == "sqlite" else "VACUUM ANALYZE")


def _surroundings(now):
    names = [(f"queue_{n % QUEUES}", f"shop.task_{n}") for n in range(TASKS)]
    # 400 causes have been seen, and a tenth of them still have jobs.
    Cause.objects.bulk_create(
        Cause(
            f"abcdefabcdef0{100 + n}",
            names[n % TASKS][1],
            "ConnectionError",
            f"shop.deliver_{n // TASKS % 5}",
            f"refused by {'ab'[n // 200]} for …",
            now - n * HOUR // 4,
        )
        for n in range(400)
    )
    beat = {"started_at": now, "heartbeat_at": now, "expires_at": now + HOUR}
    Worker.objects.bulk_create(Worker(id=f"web:{n}:abc", host="web", pid=n, slots=8, **beat) for n in range(WORKERS))
    nightly = {"cron": "0 3 * * *", "timezone": "UTC", "next_at": now + HOUR}
    Schedule.objects.bulk_create(
        Schedule(name=task, task=task, stored=False, revision=1, **nightly) for _, task in names[:10]
    )
    chance = random.Random(1)
    seconds = [chance.expovariate(2) for _ in range(100)]
    times = dict.fromkeys(("waits", "runs"), histograms.of(seconds))
    times |= dict.fromkeys(("fine_waits", "fine_runs"), histograms.fine_of(seconds))
    starts = [(Rollup.EVER, 0)]
    for span, kept in rollups.KEEP.items():
        starts += [(span, (now // SECOND // span * span - back) * SECOND) for back in range(0, kept, span)]
    Rollup.objects.bulk_create(
        Rollup(span=span, start=start, queue=queue, task=task, completed=95, retried=4, dead=1, **times)
        for span, start in starts
        for queue, task in [("", ""), *names]
    )
