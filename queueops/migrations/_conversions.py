"""The rows that 0024 rewrites. Each function finds its rows by their old form, and so is safe to repeat.

What they know of either form is written out here, because the rest of the package will change. The exception is
``fitted``, on which stored keys depend.
"""

import builtins
import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import F, Q

from queueops.rules.flow import fitted

_YEAR_9000 = 221_845_392_000_000_000  # in microseconds; it stood for "never"
_RATE_PREFIX = "(rate) "
_AT_ONCE = 2_000
_COARSE_BINS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30),
    *(60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400),
)
_TICK_HISTORY = ("last_at", "last_job_id", "hand_job_id", "skips", "skipped_at", "refused", "refused_at", "error")


class _Tables:
    def __init__(self, apps: Any, connection: Any) -> None:
        self._apps = apps
        self._connection = connection

    def rows(self, model: str) -> Any:
        return self._apps.get_model("queueops", model).objects.using(self._connection.alias)

    def add_timers(self, kind: str, at: str, source: str) -> None:
        """One for each row that ``source`` finds, with the row's id as its subject."""
        text = "CHAR" if self._connection.vendor == "mysql" else "TEXT"
        with self._connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO queueops_timer (kind, subject, at) SELECT '{kind}', CAST(id AS {text}), {at} {source}"
            )

    def update_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self._connection.cursor() as cursor:
                cursor.executemany(sql, rows)


def convert(apps: Any, schema_editor: Any) -> None:
    tables = _Tables(apps, schema_editor.connection)
    _suspended_jobs(tables)
    _gates(tables)
    _timers(tables)
    _schedules(tables)
    _jobs_of_older_workers(tables)
    _events_of_older_workers(tables)
    _keys_without_meta(tables)
    _rollups_without_fine_bins(tables)
    tables.rows("Watch").exclude(id=1).delete()  # Workers took turns by these rows.


def _in_parts(rows: Any, *columns: str) -> Iterator[list[Any]]:
    """By primary key, which is each row's first value."""
    rows = rows.order_by("pk").values_list("pk", *columns)
    part = list(rows[:_AT_ONCE])
    while part:
        yield part
        part = list(rows.filter(pk__gt=part[-1][0])[:_AT_ONCE])


def _suspended_jobs(tables: _Tables) -> None:
    """They were scheduled, for their deadline or for the year 9000, with the reason "suspended"."""
    jobs = tables.rows("Job")
    suspended = jobs.filter(state="scheduled", reason="suspended")
    with_deadline = f"state = 'scheduled' AND reason = 'suspended' AND run_after < {_YEAR_9000}"
    tables.add_timers("wake", "run_after", f"FROM queueops_job WHERE {with_deadline}")
    suspended.filter(run_after__lt=_YEAR_9000).update(wakes_at=F("run_after"))
    suspended.update(state="suspended", reason="", run_after=F("changed_at"))
    jobs.filter(reason="suspended").update(reason="")
    jobs.filter(run_after=_YEAR_9000).update(run_after=F("changed_at"))  # cancelled or restored while it waited
    tables.rows("Event").filter(reason="suspended").update(state="suspended", reason="")


def _gates(tables: _Tables) -> None:
    """``gate_key`` was ``limit_key``: the key of a limit, "(line)", "(keys)", or "(rate) " and the key of a rate."""
    renamed_rates = {}
    unconverted = tables.rows("Job").filter(gate=None, gate_key__isnull=False)
    for part in _in_parts(unconverted, "task", "gate_key", "limit_size", "flow_json"):
        converted = []
        for job_id, task, old_key, size, flow_json in part:
            flow = json.loads(flow_json or "{}")
            if size:
                flow["limit"] = [old_key, size]
            gate, key = _gate_of(task, old_key, size, flow)
            if gate == "rate" and key != old_key.removeprefix(_RATE_PREFIX):
                renamed_rates[old_key] = key
            converted.append((gate, key, json.dumps(flow, separators=(",", ":")) if flow else None, job_id))
        tables.update_each("UPDATE queueops_job SET gate = %s, gate_key = %s, flow_json = %s WHERE id = %s", converted)

    for part in _in_parts(tables.rows("RateUse").filter(rate_key__startswith=_RATE_PREFIX), "rate_key"):
        keys = [(renamed_rates.get(old_key) or old_key.removeprefix(_RATE_PREFIX), use_id) for use_id, old_key in part]
        tables.update_each("UPDATE queueops_rateuse SET rate_key = %s WHERE id = %s", keys)
    for old_key, key in renamed_rates.items():
        tables.rows("Recheck").filter(gate="rate", subject=old_key).update(subject=key)


def _gate_of(task: str, old_key: str, size: int | None, flow: dict[str, Any]) -> tuple[str, str]:
    if size:
        return "limit", old_key
    if old_key == "(line)" and "line" in flow:
        return "line", flow["line"]
    if old_key.startswith(_RATE_PREFIX) and "rate" in flow:
        name, _, _, value = flow["rate"]
        return "rate", _rate_key(name, value)
    return "keys", task  # A worker looks at every job there afresh.


def _rate_key(name: str, value: str | None) -> str:
    """A key that was too long for its column with the prefix ended in a digest, so it cannot just lose the prefix."""
    key = name.replace("\\", "\\\\").replace(":", "\\:")
    if value is not None:
        key += f":{value}"
    return fitted(key)


def _timers(tables: _Tables) -> None:
    """They were rechecks, with one kind for batches, and deadlines."""
    timers = tables.rows("Timer")
    kinds = {"line": "line", "rate": "rate", "limit": "limit", "batch": "batch_end"}
    for part in _in_parts(tables.rows("Recheck").filter(gate__in=kinds), "gate", "subject", "at"):
        new = []
        for _, gate, subject, at in part:
            subject = subject.removeprefix(_RATE_PREFIX) if gate == "rate" else subject
            new.append(timers.model(kind=kinds[gate], subject=subject, at=at))
        timers.bulk_create(new)
    tables.rows("Recheck").delete()
    tables.add_timers("expiry", "at", "FROM queueops_deadline")
    tables.rows("Deadline").delete()
    tables.add_timers("batch_action", "0", "FROM queueops_batch WHERE action_after IS NOT NULL")


def _schedules(tables: _Tables) -> None:
    """Declared ones had two tables of their own, and pauses a third."""
    schedules = tables.rows("StoredSchedule")
    for model, timing in (("Schedule", ("cron", "timezone")), ("IntervalSchedule", ("every",))):
        for row in tables.rows(model).values("task", "next_at", "undeclared_at", *timing, *_TICK_HISTORY):
            schedules.get_or_create(name=row["task"], stored=False, defaults=row | {"revision": 1})
        tables.rows(model).delete()

    for pause in tables.rows("SchedulePause"):
        values = {"next_at": None, "paused_at": pause.at, "paused_by": pause.actor, "pause_reason": pause.reason}
        found = schedules.filter(name=pause.name, stored=pause.stored).update(**values)
        if not found and not pause.stored:  # A deploy has removed it, and may bring it back.
            schedules.create(name=pause.name, task=pause.name, stored=False, revision=1, removed=True, **values)
    tables.rows("SchedulePause").delete()


def _jobs_of_older_workers(tables: _Tables) -> None:
    jobs = tables.rows("Job")
    # Only an enqueuer that lacked the task left a job provisional.
    jobs.filter(known=None).update(known=Q(provisional=False))
    # Two crashes in a row made a job run alone, whatever its precaution.
    crashing = jobs.filter(crashes__gte=2)
    crashing.filter(precaution="worker_died").update(precaution="worker_suspect")
    crashing.filter(Q(precaution=None) | Q(precaution="bystander")).update(precaution="crash_suspect")
    # A worker that knew no batches left the members that it ended pending.
    pending = tables.rows("Member").filter(standing="pending")
    for standing, states in (("completed", ["completed"]), ("failed", ["dead", "cancelled"])):
        ended = jobs.filter(batch_id__isnull=False, state__in=states)
        pending.filter(id__in=ended.values("id")).update(standing=standing)


def _events_of_older_workers(tables: _Tables) -> None:
    events = tables.rows("Event")
    # A late report on a step had a result only if the step had happened.
    events.filter(kind="late_outcome", happened=None).exclude(step="").exclude(detail="").update(happened=True)
    # A result of django.tasks names the class of each error.
    failures = events.filter(exception=None, job__backend__isnull=False).exclude(reason="")
    for part in _in_parts(failures, "note", "detail"):
        raised = [(_class_raised(note, traceback), event_id) for event_id, note, traceback in part]
        tables.update_each("UPDATE queueops_event SET exception = %s WHERE id = %s", raised)


def _class_raised(note: str, traceback: str) -> str:
    """The note starts with the exception's name, and the traceback's last line of that name adds its module."""
    name = note.partition(":")[0]
    if not name.isidentifier():
        return ""
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*{name})(?::|$)", traceback, re.MULTILINE)
    path = paths[-1] if paths else name
    if hasattr(builtins, path):
        return f"builtins.{path}"
    return path[:255] if "." in path else ""


def _keys_without_meta(tables: _Tables) -> None:
    lacking = tables.rows("Key").filter(meta_digests=None, job__meta_json__isnull=False)
    for part in _in_parts(lacking, "job__meta_json"):
        filled = [(_meta_digests(meta_json), digest) for digest, meta_json in part]
        tables.update_each("UPDATE queueops_key SET meta_digests = %s WHERE digest = %s", filled)


def _meta_digests(meta_json: str) -> str:
    digests = {}
    for name, value in json.loads(meta_json).items():
        if name == "tenant" and type(value) is int:
            value = str(value)
        if value is not None and name != "queueops.secrets":
            digests[name] = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
    return json.dumps(digests, separators=(",", ":"))


def _rollups_without_fine_bins(tables: _Tables) -> None:
    rollups = tables.rows("Rollup")
    for part in _in_parts(rollups.exclude(span=0), "waits", "fine_waits", "runs", "fine_runs"):
        for row_id, waits, fine_waits, runs, fine_runs in part:
            filled = {"fine_waits": _finest(waits, fine_waits), "fine_runs": _finest(runs, fine_runs)}
            if filled != {"fine_waits": fine_waits, "fine_runs": fine_runs}:
                rollups.filter(id=row_id).update(**filled)


def _finest(coarse: list[int], fine: dict[str, int] | None) -> dict[str, int]:
    """Where a worker has counted in the coarse bins alone, each duration is taken to be in the middle of its bin."""
    if fine is not None and sum(fine.values()) == sum(coarse):
        return fine
    found = {}
    for count, low, high in zip(coarse, (0, *_COARSE_BINS), (*_COARSE_BINS, _COARSE_BINS[-1]), strict=False):
        if count:
            found[str(round(math.log((low + high) / 2, 1.1)))] = count
    return found
