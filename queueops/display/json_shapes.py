"""Jobs, queues and workers as JSON. Programs read these, so a field is never renamed or removed.

Only the values of lines, rates and limits are masked.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from queueops.display import flow_values
from queueops.models import Job, Step
from queueops.queries.clock import seconds_between
from queueops.queries.figures.status import QueueStatus
from queueops.queries.jobs.events import History
from queueops.queries.workers import JudgedWorker
from queueops.rules.flow import Flow
from queueops.rules.states import State

SUMMARY = ("id", "task", "queue", "state", "reason", "attempts", "max_attempts", "key", "run_after", "changed_at")
_DETAILS = ("priority", "enqueued_at", "worker", "lease_expires_at", "progress", "args", "kwargs", "result", "error")
_EVENT = ("at", "kind", "state", "reason", "actor", "attempt", "step", "note", "detail")
_STEP = ("name", "worker", "started_at", "finished_at")


def job_summary(job: Job) -> dict[str, Any]:
    return _fields(job, SUMMARY)


def job_in_full(job: Job, history: History, steps: Iterable[Step], log: str) -> dict[str, Any]:
    flow = job.flow or Flow()
    limit, rate = job.limit, flow.rate
    if rate and rate.value is not None:
        rate = rate._replace(value=flow_values.masked(rate.value, job))
    return _fields(job, SUMMARY + _DETAILS) | {
        "meta": job.meta,
        "limit": limit and limit._replace(key=_masked_key(limit.key, flow_values.of_limit(job), job))._asdict(),
        "line": flow.line and _masked_key(flow.line, flow_values.of_line(job), job),
        "rate": rate and rate._asdict(),
        "unique": bool(flow.unique),
        "expires_at": job.expires_at,
        "events": [_fields(event, _EVENT) | {"count": history.merges.get(event.id, 1)} for event in history.events],
        "steps": [_fields(step, _STEP) | {"result": json.loads(step.result_json or "null")} for step in steps],
        "log": log,
    }


def _masked_key(key: str, value: str | None, job: Job) -> str:
    return key if value is None else key.removesuffix(value) + flow_values.masked(value, job)


def queue(status: QueueStatus) -> dict[str, Any]:
    pause = _fields(status.pause, ("actor", "reason", "until")) if status.pause else None
    return {
        "counts": status.counts,
        "oldest_ready_seconds": status.oldest_wait,
        "paused": pause,
        "suspended": status.counts[State.SUSPENDED],
    }


def worker(judged: JudgedWorker, now: datetime) -> dict[str, Any]:
    return _fields(judged.worker, ("id", "host", "pid", "queues", "slots", "version", "start_error")) | {
        "presence": judged.status,
        "heartbeat_seconds": seconds_between(judged.worker.heartbeat_at, now),
        "verdict": judged.finding.verdict,
        "evidence": judged.finding.evidence,
    }


def _fields(record: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
