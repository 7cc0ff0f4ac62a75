"""MySQL and MariaDB: no RETURNING on an update, no partial indexes, no notifications."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from queueops.store.records import NewJob
from queueops.store.vendors.base import Vendor, stall_timeout

_LOCK_WAIT_TIMEOUT, _DEADLOCK, _RECORD_CHANGED = 1205, 1213, 1020


class MySQL(Vendor):
    # Not NOW(), which follows the connection's time zone.
    CLOCK = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))"
    IN_IDS = "IN %s"
    SEEKS_IN_SUBQUERIES = False  # not by an inequality, and on MariaDB not at all from a derived table
    _idle_time_limited = False

    def ids(self, ids: Iterable[int]) -> tuple[int, ...]:
        return tuple(ids) or (0,)

    def jobs(self, index: str) -> str:
        return f"queueops_job AS j FORCE INDEX ({f'queueops_{index}' if index else 'PRIMARY'})"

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

    def is_deadlock(self, error: Exception) -> bool:
        return error.args[:1] in ((_DEADLOCK,), (_RECORD_CHANGED,))

    def is_busy(self, error: Exception) -> bool:
        return error.args[:1] == (_LOCK_WAIT_TIMEOUT,)

    @staticmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]:
        timeouts = dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), math.ceil(stall_timeout()))
        return {**options, **timeouts, "isolation_level": "read committed"}

    def prepare_session(self) -> None:
        self.limit_idle_time()
        wait = max(int(stall_timeout() / 2), 1)
        self.execute("SET SESSION innodb_lock_wait_timeout = %s, SESSION lock_wait_timeout = %s", [wait, wait])

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        if len(jobs) > 1:
            self._below = self.fetch("SELECT COALESCE(MAX(id), 0) FROM queueops_job")[0][0]
        return super().insert(jobs, nonce, actor, note)

    def inserted_ids(self, count: int, nonce: int) -> list[int]:
        if count == 1:
            return [self.fetch("SELECT LAST_INSERT_ID()")[0][0]]
        # The ids of one batch need not be consecutive, but they share its nonce.
        sql = "SELECT id FROM queueops_job WHERE id > %s AND nonce = %s ORDER BY id"
        return [job_id for (job_id,) in self.fetch(sql, [self._below, nonce])]
