"""SQLite has one writer at a time, so a transaction takes the write lock first and needs no other."""

import json
import random
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import Any

from django.db import OperationalError
from django.db.models import Model

from queueops.store.records import NewEvent
from queueops.store.vendors.base import Columns, Vendor, stall_timeout

_TAKE_WRITE_LOCK = "UPDATE queueops_lock SET id = id WHERE 0"
_ADD_EVENTS = "INSERT INTO queueops_event ({}) SELECT value, {} FROM json_each(%s)".format(
    ", ".join(NewEvent._fields), ", ".join(["%s"] * (len(NewEvent._fields) - 1))
)


class SQLite(Vendor):
    CLOCK = "(CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"
    IN_IDS = "IN (SELECT value FROM json_each(%s))"
    FOR_UPDATE = SKIP_LOCKED = ""
    POLL = 0.014  # each poll costs an idle worker processor time, and each gap delays a job
    ONE_WRITER = True

    # Straight to the driver where possible: Django's cursor costs more than most of these statements do.

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        if not self.unobserved():
            return super().fetch(sql, params)
        with self.connection.wrap_database_errors:
            return list(self.connection.connection.execute(sql.replace("%s", "?"), params))

    def fetch_each(self, sql: str, each: Sequence[Sequence[str | int]]) -> list[Sequence[Any]]:
        if not self.unobserved():
            return super().fetch_each(sql, each)
        sql = sql.replace("%s", "?")
        with self.connection.wrap_database_errors:
            cursor = self.connection.connection.cursor()
            return [cursor.execute(sql, params).fetchall() for params in each]

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        if not self.unobserved():
            return super().execute(sql, params)
        with self.connection.wrap_database_errors:
            return int(self.connection.connection.execute(sql.replace("%s", "?"), params).rowcount)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        if not self.unobserved():
            return super().execute_many(sql, rows)
        with self.connection.wrap_database_errors:
            return int(self.connection.connection.executemany(sql.replace("%s", "?"), rows).rowcount)

    def ids(self, ids: Iterable[int]) -> str:
        return str(list(ids))

    def jobs(self, index: str) -> str:
        return f"queueops_job AS j INDEXED BY queueops_{index}" if index else "queueops_job AS j NOT INDEXED"

    def begin(self, *, own: bool) -> None:
        # A transaction that has read cannot wait for the write lock: it fails at once. So write first.
        if not self.dedicated:
            self.execute(_TAKE_WRITE_LOCK)
            return
        # SQLite's own wait sleeps up to 100 ms at a time, and so can miss every gap that a busy writer leaves.
        self.execute("PRAGMA busy_timeout = 0")
        try:
            deadline = time.monotonic() + stall_timeout() / 2
            while not self._try_write_lock(last=time.monotonic() > deadline):
                time.sleep(random.uniform(0.0005, 0.003))
        finally:
            self.execute(f"PRAGMA busy_timeout = {int(stall_timeout() * 500)}")

    def _try_write_lock(self, *, last: bool) -> bool:
        try:
            self.execute(_TAKE_WRITE_LOCK)
        except OperationalError as error:
            if last or not self.is_busy(error):
                raise
            return False
        return True

    def lock(self, ids: Sequence[int]) -> None:
        pass

    def lock_unique_values(self, digests: Sequence[str]) -> None:
        rows = [(digest,) for digest in digests]
        self.execute_many("INSERT OR IGNORE INTO queueops_uniquevalue (digest) VALUES (%s)", rows)

    def delete_timers(self, kind: str, subjects: Collection[str]) -> None:
        sql = "DELETE FROM queueops_timer WHERE subject IN (SELECT value FROM json_each(%s)) AND kind || '' = %s"
        self.execute(sql, [json.dumps(subjects), kind])

    def is_deadlock(self, error: Exception) -> bool:
        return False

    def is_busy(self, error: Exception) -> bool:
        extended_code = getattr(error.__cause__, "sqlite_errorcode", 0)
        primary_code = extended_code & 0xFF
        return primary_code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def lacks_schema(self, error: Exception) -> bool:
        return any(words in str(error) for words in ("no such table", "no such column", "has no column named"))

    @staticmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]:
        return {**options, "transaction_mode": None, "timeout": stall_timeout() / 2}

    def prepare_session(self) -> None:
        self.execute("PRAGMA temp_store = MEMORY")  # for the undo log of a statement that changes many rows
        self.execute("PRAGMA cache_size = -8000")
        self.execute("PRAGMA wal_autocheckpoint = 4000")  # cycles rewrite the same few pages; copy them out less often

    def version(self) -> object:
        [(version,)] = self.fetch("PRAGMA data_version")
        return version

    def _update(self, model: type[Model], ids: list[int], values: Columns, guard: Columns) -> int:
        # Rows that get the same values share a run of the statement, since each run sets up the constraints afresh.
        alike = defaultdict(list)
        rows = zip(*values.values(), *guard.values(), strict=True)
        for row_id, row in zip(ids, rows, strict=True):
            alike[row].append(row_id)
        assignments = ", ".join([f"{name} = %s" for name in values])
        guards = "".join([f"{name} IS %s AND " for name in guard])
        hint = "NOT INDEXED" if guard else ""  # Or the planner could prefer a guard's index to the ids.
        sql = f"UPDATE {model._meta.db_table} {hint} SET {assignments} WHERE {guards}id {self.IN_IDS}"
        return self.execute_many(sql, [(*row, self.ids(its_ids)) for row, its_ids in alike.items()])

    def add_events(self, events: Sequence[NewEvent]) -> None:
        # Neighbours that differ only in their job, the first field, share a run of the statement. The order is kept.
        runs = groupby(events, key=lambda event: event[1:])
        rows = []
        for shared, run in runs:
            job_ids = [event.job_id for event in run]
            rows.append((*shared, self.ids(job_ids)))
        if rows:
            self.execute_many(_ADD_EVENTS, rows)

    def inserted_ids(self, count: int, nonce: int) -> list[int]:
        [(last,)] = self.fetch("SELECT last_insert_rowid()")
        return list(range(last - count + 1, last + 1))
