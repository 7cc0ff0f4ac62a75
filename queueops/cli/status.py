"""status: the queue at a glance."""

from argparse import Namespace
from collections import defaultdict
from typing import Any

from django.db.models import Count, Min

from queueops import health
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, clock, table
from queueops.display.words import between, span
from queueops.identity import judge
from queueops.models import Job
from queueops.rules.states import State
from queueops.store import db, queues


def add_to(subcommands: Subcommands) -> None:
    subcommands.add("status", status, "", "--json | jq .counts.dead")


def status(options: Namespace, console: Console) -> None:
    """Count the jobs in each queue and state, and list the workers.

    The counts are exact, so they take longer as the table grows. For a probe, use `health`.
    """
    by_queue, workers = _queues(), _workers()
    counts = {state: sum(queue["counts"][state] for queue in by_queue.values()) for state in State}
    lines = table(
        [
            ["queue", *State],
            *([name, *queue["counts"].values()] for name, queue in by_queue.items()),
            ["(all)", *counts.values()],
        ]
    )
    lines.append("")
    for name, queue in by_queue.items():
        if pause := queue["paused"]:
            until = f" until {clock(pause['until'])}" if pause["until"] else ""
            lines.append(f"{name} is paused{until} by {pause['actor'] or 'someone'}: {pause['reason'] or 'no reason'}")
        elif queue["oldest_ready_seconds"] is not None:
            lines.append(f"{name}: the oldest ready job has waited {span(queue['oldest_ready_seconds'])}")
    for worker in workers:
        lines.append(
            f"Worker {worker['id']} on {', '.join(worker['queues']) or 'all queues'}: {worker['presence']}, "
            f"last heartbeat {span(worker['heartbeat_seconds'])} ago ({worker['evidence']})"
        )
    if not workers:
        lines.append("No worker is running. Start one with `queueops worker`.")
    console.result({"counts": counts, "queues": by_queue, "workers": workers}, *lines)


def _queues() -> dict[str, dict[str, Any]]:
    found: defaultdict[str, dict[str, Any]] = defaultdict(
        lambda: {"counts": dict.fromkeys(State, 0), "oldest_ready_seconds": None, "paused": None}
    )
    groups = list(db.rows(Job).values_list("state", "queue").annotate(Count("id"), Min("changed_at")))
    now = db.now()
    for state, queue, count, since in groups:
        found[queue]["counts"][state] = count
        if state == State.READY:
            found[queue]["oldest_ready_seconds"] = between(since, now)
    for pause in queues.paused():
        found[pause.queue]["paused"] = {"actor": pause.actor, "reason": pause.reason, "until": pause.until}
    return dict(sorted(found.items()))


def _workers() -> list[dict[str, Any]]:
    workers, now = health.workers(), db.now()
    return [
        {
            **{name: getattr(worker, name) for name in ("id", "host", "pid", "queues", "slots")},
            "presence": presence,
            "heartbeat_seconds": between(worker.heartbeat_at, now),
            **vars(judge(worker, now)),
        }
        for worker, presence in workers
    ]
