"""MySQL and MariaDB: no RETURNING on an update, no partial indexes, no notifications."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from django.db import InterfaceError
from django.db.models import Model

from queueops.store.records import NewJob
from queueops.store.vendors.base import Columns, Vendor, is_uniform, stall_timeout

_LOCK_WAIT_TIMEOUT = 1205
_DEADLOCK = 1213
_RECORD_CHANGED = 1020
# A row or a packet is too large, a text does not fit its character set, a trigger or a constraint says no.
_REFUSALS = (1118, 1153, 1366, 1644, 3819, 4025)
_HANG_UPS = (1053, 1927, 2006, 2013, 2055, 4031)
_SELECTS_AT_ONCE = 100


class MySQL(Vendor):
    # Not NOW(), which follows the connection's time zone.
    CLOCK = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
    IN_IDS = "IN %s"
    REPLACING_LOG = "ON DUPLICATE KEY UPDATE text = VALUES(text)"
    SEEKS_IN_SUBQUERIES = False  # not by an inequality, and on MariaDB not at all from a derived table
    _idle_time_limited = False

    def fetch_each(self, sql: str, each: Sequence[Sequence[str | int]]) -> list[Sequence[Any]]:
        found: list[list[Any]] = [[] for _ in each]
        numbered = f"(SELECT %s, {sql.removeprefix('SELECT ')})"
        for start in range(0, len(each), _SELECTS_AT_ONCE):
            some = each[start : start + _SELECTS_AT_ONCE]
            params = [value for number, values in enumerate(some, start) for value in (number, *values)]
            union = " UNION ALL ".join([numbered] * len(some))
            for number, *row in self.fetch(union, params):
                found[number].append(row)
        return list(found)

    def fetch_among(self, sql: str, names: Collection[str]) -> Sequence[Any]:
        return self.fetch(sql.replace("= %s", "IN %s"), [tuple(names)]) if names else []

    def ids(self, ids: Iterable[int]) -> tuple[int, ...]:
        return tuple(ids) or (0,)

    def jobs(self, index: str) -> str:
        if index == "due":
            index = "ready"  # That index has the rows of every state here.
        name = f"queueops_{index}" if index else "PRIMARY"
        return f"queueops_job AS j FORCE INDEX ({name})"

    def later_than(self, run_after: int, job_id: int) -> tuple[str, list[int]]:
        # These servers use no index for a comparison of rows.
        return "(run_after > %s OR (run_after = %s AND id > %s))", [run_after, run_after, job_id]

    def begin(self, *, own: bool) -> None:
        pass

    def limit_idle_time(self) -> None:
        self._idle_time_limited = True
        # wait_timeout also ends a session that idles inside a transaction, on both servers.
        self.execute(
            "SET @queueops_wait_timeout = @@SESSION.wait_timeout, SESSION wait_timeout = %s",
            [math.ceil(stall_timeout())],
        )

    def unlimit_idle_time(self) -> None:
        if self._idle_time_limited:
            self._idle_time_limited = False
            self.execute(
                "SET SESSION wait_timeout = CAST(COALESCE(@queueops_wait_timeout, @@wait_timeout) AS UNSIGNED)"
            )

    def lock(self, ids: Sequence[int]) -> None:
        rows = ", ".join(["(%s)"] * len(ids))
        self.execute(f"INSERT INTO queueops_lock (id) VALUES {rows} ON DUPLICATE KEY UPDATE id = id", ids)

    def lock_unique_values(self, digests: Sequence[str]) -> None:
        rows = ", ".join(["(%s)"] * len(digests))
        sql = f"INSERT INTO queueops_uniquevalue (digest) VALUES {rows} ON DUPLICATE KEY UPDATE job_id = job_id"
        self.execute(sql, digests)

    def is_deadlock(self, error: Exception) -> bool:
        return error.args[:1] in ((_DEADLOCK,), (_RECORD_CHANGED,))

    def is_busy(self, error: Exception) -> bool:
        return error.args[:1] == (_LOCK_WAIT_TIMEOUT,)

    def lacks_schema(self, error: Exception) -> bool:
        return error.args[:1] in ((1146,), (1054,))  # ER_NO_SUCH_TABLE, ER_BAD_FIELD_ERROR

    def is_refusal(self, error: Exception) -> bool:
        return super().is_refusal(error) or any(code in _REFUSALS for code in error.args[:1])

    def is_hang_up(self, error: Exception) -> bool:
        return isinstance(error, InterfaceError) or any(code in _HANG_UPS for code in error.args[:1])

    @staticmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]:
        timeouts = dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), math.ceil(stall_timeout()))
        return {**options, **timeouts, "isolation_level": "read committed"}

    def prepare_session(self) -> None:
        self.limit_idle_time()
        wait = max(int(stall_timeout() / 2), 1)
        self.execute("SET SESSION innodb_lock_wait_timeout = %s, SESSION lock_wait_timeout = %s", [wait, wait])

    # Always through the primary key. A scan, which a small table invites, would wait for other people's rows.

    def _update(self, model: type[Model], ids: list[int], values: Columns, guard: Columns) -> int:
        params: list[Any] = []

        def of_each_row(column: Sequence[Any]) -> str:
            if is_uniform(column):
                params.append(column[0])
                return "%s"
            params.extend(column)
            cases = " ".join(f"WHEN {row_id:d} THEN %s" for row_id in ids)
            return f"CASE id {cases} END"

        assignments = ", ".join([f"{name} = {of_each_row(column)}" for name, column in values.items()])
        guards = "".join([f"{name} <=> {of_each_row(column)} AND " for name, column in guard.items()])
        sql = f"UPDATE {model._meta.db_table} FORCE INDEX (PRIMARY) SET {assignments} WHERE {guards}id IN %s"
        return self.execute(sql, [*params, self.ids(ids)])

    def delete(self, model: type[Model], ids: Collection[int]) -> None:
        if ids:
            self.execute(
                f"DELETE t FROM {model._meta.db_table} t FORCE INDEX (PRIMARY) WHERE id IN %s", [self.ids(ids)]
            )

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        if len(jobs) > 1:
            [(self._last_id_before,)] = self.fetch("SELECT COALESCE(MAX(id), 0) FROM queueops_job")
        return super().insert(jobs, nonce, actor, note)

    def inserted_ids(self, count: int, nonce: int) -> list[int]:
        if count == 1:
            [(job_id,)] = self.fetch("SELECT LAST_INSERT_ID()")
            return [job_id]
        # The ids of one batch need not be consecutive, but they share its nonce.
        sql = "SELECT id FROM queueops_job WHERE id > %s AND nonce = %s ORDER BY id"
        return [job_id for (job_id,) in self.fetch(sql, [self._last_id_before, nonce])]
