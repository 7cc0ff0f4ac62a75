"""status: the queue at a glance."""

from argparse import Namespace
from datetime import datetime

from queueops import problems
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, clock, table
from queueops.display import json_shapes
from queueops.display.words import span
from queueops.display.workers import start_error
from queueops.models import Acknowledgement
from queueops.problems.base import Problem
from queueops.queries.clock import seconds_between
from queueops.queries.figures.status import QueueStatus, read, totals
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import State

NO_WORKER = "No worker is running. Start one with `queueops worker`."


def add_to(subcommands: Subcommands) -> None:
    subcommands.add("status", status, "", "--json | jq .counts.dead")


def status(options: Namespace, console: Console) -> None:
    """Count the jobs in each queue and state, and list the workers and the open problems.

    The counts are exact, so they take longer as the table grows. For a probe, use `health`.
    """
    snapshot = Snapshot()
    # The workers come first: after the slow count, their heartbeats would be newer than the snapshot's time.
    workers = sorted(snapshot.workers, key=lambda judged: judged.worker.id)
    found = problems.find(snapshot)
    known = problems.acknowledgements(found, snapshot.now)
    queues = read(snapshot)
    counts = totals(queues)
    data = {
        "counts": counts,
        "queues": {queue.name: json_shapes.queue(queue) for queue in queues},
        "workers": [json_shapes.worker(judged, snapshot.now) for judged in workers],
        "problems": [_problem_as_json(each, known.get(each.key), snapshot.now) for each in found],
    }
    rows = [[queue.name, *queue.counts.values()] for queue in queues]
    console.result(
        data,
        *table([["queue", *State], *rows, ["(all)", *counts.values()]]),
        "",
        *filter(None, map(_queue_line, queues)),
        *([_worker_line(judged, snapshot.now) for judged in workers] or [NO_WORKER]),
        "",
        "Problems:" if found else "No problems.",
        *(_problem_line(each, known.get(each.key), snapshot.now) for each in found),
    )


def _problem_as_json(problem: Problem, known: Acknowledgement | None, now: datetime) -> dict[str, object]:
    """Programs read this, so a field is never renamed or removed."""
    said = problem.describe(now)
    return {
        "kind": problem.kind,
        "subject": problem.subject,
        "since": problem.since,
        "title": said.title,
        "detail": said.in_full,
        "acknowledged": {"actor": known.actor, "note": known.note, "until": known.until} if known else None,
    }


def _problem_line(problem: Problem, known: Acknowledgement | None, now: datetime) -> str:
    said = problem.describe(now)
    return f"  {said.title}. {said.in_full}" + (f"\n    {problems.acknowledged(known, now)}" if known else "")


def _queue_line(queue: QueueStatus) -> str:
    if pause := queue.pause:
        until = f" until {clock(pause.until)}" if pause.until else ""
        return f"{queue.name} is paused{until} by {pause.actor or 'someone'}: {pause.reason or 'no reason'}"
    if queue.oldest_wait is None:
        return ""
    return f"{queue.name}: the oldest due job has waited {span(queue.oldest_wait)}"


def _worker_line(judged: JudgedWorker, now: datetime) -> str:
    worker = judged.worker
    return (
        f"Worker {worker.id} on {', '.join(worker.queues) or 'all queues'}: {judged.status}, "
        f"last heartbeat {span(seconds_between(worker.heartbeat_at, now))} ago ({judged.finding.evidence})"
        + (f". {start_error(judged)}" if worker.start_error else "")
    )
