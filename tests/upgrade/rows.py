"""Reading tables that may be older than this checkout's models."""

import json

from django.db import connection

from queueops.models import Event, Job
from tests.support.waiting import wait_until

YEAR_9000 = 221_845_392_000_000_000
_KEYS = dict.fromkeys(["queueops_schedule", "queueops_intervalschedule"], "task")
_KEYS |= {f"queueops_{name}": "id" for name in ("storedschedule", "schedulepause", "deadline", "recheck", "bulkbatch")}


def columns(table):
    with connection.cursor() as cursor:
        return [column.name for column in connection.introspection.get_table_description(cursor, table)]


def _primary_key(table):
    with connection.cursor() as cursor:
        return connection.introspection.get_primary_key_column(cursor, table)


def layout():
    """The columns of each table of queueops, as the database has them now."""
    return {table: columns(table) for table in connection.introspection.table_names() if table.startswith("queueops_")}


def snapshot(layout):
    """Those columns of every row, straight from the driver, by table and primary key."""
    tables = {}
    with connection.cursor() as cursor:
        for table, names in layout.items():
            key = _primary_key(table)
            # With the table's name, or SQLite would take a column that has gone for a string.
            selected = ", ".join(f"{table}.{connection.ops.quote_name(name)}" for name in names)
            cursor.execute(f"SELECT {selected} FROM {table}")
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
            tables[table] = {row[key]: row for row in rows}
    return _without_new_ids(tables)


def as_released(released):
    """Today's rows, turned back into the tables and columns of a release. Equal to its snapshot, they are whole."""
    today = snapshot(layout())
    schedules = today["queueops_schedules"].values()
    declared = [row for row in schedules if not row["stored"] and not row["removed"]]
    timers = today["queueops_timer"].values()
    old_forms = {
        "queueops_job": map(_job_as_released, today["queueops_job"].values()),
        "queueops_event": map(_event_as_released, today["queueops_event"].values()),
        "queueops_rollup": map(_rollup_as_released, today["queueops_rollup"].values()),
        "queueops_rateuse": [row | {"hold": f"(rate) {row['rate_key']}"} for row in today["queueops_rateuse"].values()],
        "queueops_schedule": [row for row in declared if row["cron"]],
        "queueops_intervalschedule": [row for row in declared if row["every"]],
        "queueops_storedschedule": [row for row in schedules if row["stored"]],
        "queueops_schedulepause": [_pause_of(row) for row in schedules if row["paused_at"]],
        "queueops_deadline": [
            {"id": int(row["subject"]), "at": row["at"]} for row in timers if row["kind"] == "expiry"
        ],
        "queueops_recheck": [_recheck_of(row) for row in timers if row["kind"] in ("line", "rate", "batch_end")],
        "queueops_bulkbatch": today["queueops_bulkpart"].values(),
    }
    tables = {}
    for table, names in released.items():
        rows = old_forms[table] if table in old_forms else today[table].values()
        key = _KEYS.get(table) or _primary_key(table)
        tables[table] = {row[key]: {name: _as_released(row, name) for name in names} for row in rows}
    return _without_new_ids(tables)


def _without_new_ids(tables):
    """Rows that have moved to another table have other ids there."""
    tables = dict(tables)
    for table in {"queueops_recheck", "queueops_schedulepause"} & tables.keys():
        rows = [row | {"id": 0} for row in tables[table].values()]
        tables[table] = {repr(sorted(row.items())): row for row in rows}
    return tables


def _as_released(row, name):
    return YEAR_9000 if name == "next_at" and row[name] is None else row[name]


def _job_as_released(job):
    flow = json.loads(job["flow_json"] or "{}")
    keys = {"limit": job["gate_key"], "rate": f"(rate) {job['gate_key']}", "line": "(line)", None: None}
    job = job | {"limit_key": keys[job["gate"]], "limit_size": flow["limit"][1] if job["gate"] == "limit" else None}
    if flow.keys() == {"limit"}:
        job["flow_json"] = None
    if job["awaits"] is not None and job["reason"] == "batch_failed":  # It has died in a wait without a deadline.
        job["run_after"] = YEAR_9000
    if job["state"] == "suspended":
        job |= {"state": "scheduled", "reason": "suspended", "run_after": job["wakes_at"] or YEAR_9000}
    return job


def _event_as_released(event):
    return event | {"state": "scheduled", "reason": "suspended"} if event["state"] == "suspended" else event


def _rollup_as_released(rollup):
    return rollup | {"fine_waits": None, "fine_runs": None} if rollup["span"] == 0 else rollup


def _pause_of(schedule):
    return schedule | {"at": schedule["paused_at"], "actor": schedule["paused_by"], "reason": schedule["pause_reason"]}


def _recheck_of(timer):
    subject = f"(rate) {timer['subject']}" if timer["kind"] == "rate" else timer["subject"]
    return timer | {"gate": timer["kind"].removesuffix("_end"), "subject": subject}


def state(job_id):
    """Its state and reason, such as "dead error"."""
    return " ".join(Job.objects.values_list("state", "reason").get(id=job_id)).strip()


def wait_for_states(ids, expected):
    """Both are dicts by the jobs' names."""

    def found():
        return {name: state(ids[name]) for name in expected}

    try:
        wait_until(lambda: found() == expected, interval=0.1)
    except AssertionError:
        wrong = {name: where for name, where in found().items() if where != expected[name]}
        raise AssertionError(f"{wrong} should be { {name: expected[name] for name in wrong} }") from None


def kinds(job_id):
    return list(Event.objects.filter(job_id=job_id).values_list("kind", flat=True))
