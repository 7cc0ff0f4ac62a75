"""PostgreSQL: a batch and its events go in one statement, and NOTIFY wakes idle workers.

Behind a pooler nothing may outlive a transaction, so prepared statements and LISTEN are for direct connections only.
"""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.db import transaction

from queueops.store.records import Candidate, ClaimId, NewJob, Report, Survey
from queueops.store.vendors.base import COMPLETE, EVENT, START, Vendor, stall_timeout

# There are no index hints, and statistics are stale whenever a queue is interesting: just after it has filled up.
_ONLY_INDEXES = {"enable_seqscan": "off", "enable_bitmapscan": "off", "enable_sort": "off", "jit": "off"}
_PREPARE_AFTER = 20  # enqueues on one connection; planning the statement costs more than running it
_CASTS = {"priority": "smallint", "max_attempts": "int", "provisional": "boolean", "limit_size": "int"}
_CASTS |= {"backoff_base": "float8", "backoff_max": "float8", "timeout": "float8", "due": "bigint", "delay": "bigint"}
_SHARED = [f"(r->0->>{n})::{_CASTS.get(name, 'text')} AS {name}" for n, name in enumerate(NewJob._fields[1:])]
_GIVEN = ", ".join(NewJob._fields[:-2])
_CLOCK = "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
# Jobs come in runs of [[the columns that they share], [their payloads]], so that those columns are parsed once.
_INSERT = f"""
    WITH clock AS (SELECT {_CLOCK} AS now), runs AS MATERIALIZED (
        SELECT {", ".join(_SHARED)}, r->1 AS payloads FROM jsonb_array_elements(%s::jsonb) r
    ), jobs AS (
        INSERT INTO queueops_job ({_GIVEN}, run_after, enqueued_at, changed_at, nonce)
        SELECT {_GIVEN}, COALESCE(due, now + delay), now, now, %s
        FROM clock, runs, jsonb_array_elements_text(payloads) payload RETURNING id, state, enqueued_at
    )
    INSERT INTO queueops_event (job_id, at, kind, state, actor, note)
    SELECT id, enqueued_at, 'enqueued', state, %s, %s FROM jobs
    RETURNING job_id, at, CASE WHEN %s THEN pg_notify('queueops', '') END"""
# Parallel arrays rather than a join, which leaves the planner nothing to get wrong.
_ITS_TOKEN = "(%s::bigint[])[array_position(%s::bigint[], id)]"
_COMPLETE = f"""
    WITH done AS (
        UPDATE queueops_job SET {COMPLETE}, changed_at = (SELECT {_CLOCK}),
            result_json = %s::jsonb ->> (array_position(%s::bigint[], id) - 1)
        WHERE id = ANY(%s::bigint[]) AND token = {_ITS_TOKEN} AND lease_expires_at > {_CLOCK}
        RETURNING id, changed_at, worker, attempts
    )
    {EVENT} SELECT id, changed_at, 'completed', 'completed', worker, {_ITS_TOKEN}, attempts FROM done
    RETURNING job_id, token"""
_LAST_QUEUE = "SELECT queue FROM queueops_job WHERE state = 'ready' {} ORDER BY queue DESC LIMIT 1"
_SURVEY = f"""
    SELECT EXISTS (SELECT 1 FROM queueops_worker WHERE id = %s), ARRAY(
        WITH RECURSIVE ready (name) AS (
            ({_LAST_QUEUE.format("")}) UNION ALL
            SELECT next.queue FROM ready, LATERAL ({_LAST_QUEUE.format("AND queue < name")}) next
        )
        SELECT name::text FROM ready WHERE NOT EXISTS (
            SELECT 1 FROM queueops_pause WHERE queue = name AND (until IS NULL OR until > {_CLOCK}))
    ), (SELECT run_after FROM queueops_job WHERE state = 'scheduled' ORDER BY run_after LIMIT 1), {_CLOCK}"""


@dataclass
class _Session:
    """What is known about one connection of the driver."""

    driver: Any
    inserts: int = 0
    cursor: Any = None  # prepares its statements; only on a direct connection
    notifications: int = 0

    def notified(self, _: object) -> None:
        self.notifications += 1


class PostgreSQL(Vendor):
    CLOCK = _CLOCK
    IN_IDS = "= ANY(%s::bigint[])"
    INSERTS_IN_ONE_STATEMENT = True
    _notify_after = 0.0

    @property
    def session(self) -> _Session:
        known = getattr(self.connection, "queueops_session", None)
        if known is None or known.driver is not self.connection.connection:
            known = self.connection.queueops_session = _Session(self.connection.connection)
        return known

    @property
    def direct(self) -> bool:
        """A coordinator's connection with no pooler in between, so its settings are made once."""
        return self.dedicated and self.session.cursor is not None

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        if not (self.direct or (sql is _INSERT and self.session.cursor and self.unobserved())):
            return super().fetch(sql, params)
        with self.connection.wrap_database_errors:
            return list(self.session.cursor.execute(sql, params, prepare=True).fetchall())

    def _start_preparing(self) -> None:
        driver = self.connection.connection
        # A pooler makes up the process id that it tells the client. psycopg 2 has no `pgconn`.
        if hasattr(driver, "pgconn") and self.fetch("SELECT pg_backend_pid()")[0][0] == driver.info.backend_pid:
            if driver.prepare_threshold is None:  # Django turns preparing off; now it happens on request
                driver.prepare_threshold = 10**9
            self.session.cursor = self.connection.Database.Cursor(driver)

    def ids(self, ids: Iterable[int]) -> str:
        return "{" + ",".join(map(str, ids)) + "}"

    def jobs(self, index: str) -> str:
        return "queueops_job AS j"

    def begin(self, *, own: bool) -> None:
        if own and not self.direct:
            self._set(self._settings(), local=True)

    @contextmanager
    def indexed(self) -> Iterator[None]:
        if self.direct or not self.connection.get_autocommit():
            yield
            return
        with transaction.atomic(self.connection.alias):
            self._set(_ONLY_INDEXES, local=True)
            yield

    def limit_idle_time(self) -> None:
        self._set({"idle_in_transaction_session_timeout": f"{stall_timeout() * 1000:.0f}"}, local=True)

    def _settings(self) -> dict[str, str]:
        settings = {**_ONLY_INDEXES, "idle_in_transaction_session_timeout": f"{stall_timeout() * 1000:.0f}"}
        return {**settings, "lock_timeout": f"{stall_timeout() * 500:.0f}"} if self.dedicated else settings

    def _set(self, settings: dict[str, str], *, local: bool) -> None:
        calls = ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
        self.execute(f"SELECT {calls}")

    def lock(self, ids: Sequence[int]) -> None:
        self.execute(
            "INSERT INTO queueops_lock (id) SELECT unnest(%s::int[]) "
            "ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE false",  # which still locks the row
            [self.ids(ids)],
        )

    def is_deadlock(self, error: Exception) -> bool:
        return _sqlstate(error) in ("40P01", "40001")

    def is_busy(self, error: Exception) -> bool:
        return _sqlstate(error) == "55P03"

    @staticmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]:
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        kept = {name: value for name, value in options.items() if name != "pool"}
        return {**kept, "connect_timeout": math.ceil(stall_timeout()), "isolation_level": IsolationLevel.READ_COMMITTED}

    def prepare_session(self) -> None:
        self._start_preparing()
        if self.direct:
            self._set({**self._settings(), "plan_cache_mode": "force_generic_plan"}, local=False)
            self.execute("LISTEN queueops")
            self.connection.connection.add_notify_handler(self.session.notified)

    def socket(self) -> int:
        return int(self.connection.connection.fileno())

    def listener(self) -> int | None:
        return self.socket() if self.direct else None

    def version(self) -> object:
        if not self.direct:
            return super().version()
        with self.connection.wrap_database_errors:
            pgconn = self.connection.connection.pgconn
            pgconn.consume_input()
            while pgconn.notifies():
                self.session.notifications += 1
        return self.session.notifications

    def notify(self) -> None:
        self.execute("NOTIFY queueops")

    def survey(self, worker: str) -> Survey:
        registered, queues, next_due, self.now = self.fetch(_SURVEY, [worker])[0]
        return Survey(registered, queues, next_due)

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        notify = not self.connection.get_autocommit() or self._may_notify()
        self.connection.close_if_health_check_failed()
        runs = [(shared, [job.payload for job in run]) for shared, run in groupby(jobs, lambda job: job[1:])]
        rows = self.fetch(_INSERT, [json.dumps(runs), nonce, actor, note, notify])
        self.session.inserts += 1
        if self.session.inserts == _PREPARE_AFTER:
            self._start_preparing()
        self.now = rows[0][1]
        return sorted(row[0] for row in rows)

    @classmethod
    def _may_notify(cls) -> bool:
        """Commits that notify take turns across the whole cluster, so a long stream of enqueues sends 100 a second.

        A worker that has been woken looks again shortly after, and so finds the jobs that came in silence.
        """
        now = time.monotonic()
        if allowed := cls._notify_after <= now:
            cls._notify_after = max(cls._notify_after, now - 2) + 0.01
        return allowed

    def start(self, jobs: Sequence[Candidate], worker: str, token: int, expires: int) -> int:
        # `|| ''` keeps the planner on the primary key, away from the indexes on state.
        sql = f"""
            WITH started AS (
                UPDATE queueops_job SET {START} WHERE id {self.IN_IDS} AND state || '' = 'ready'
                RETURNING id, changed_at, worker, token, attempts
            )
            {EVENT} SELECT id, changed_at, 'claimed', 'running', worker, token, attempts FROM started
            RETURNING job_id"""
        return len(self.fetch(sql, [worker, token, expires, self.now, self.now, self.ids(job.id for job in jobs)]))

    def complete(self, reports: Sequence[Report]) -> set[ClaimId]:
        ids = self.ids([report.claim.job_id for report in reports])
        tokens = self.ids([report.claim.token for report in reports])
        results = json.dumps([report.outcome.result for report in reports])
        return set(self.fetch(_COMPLETE, [results, ids, ids, tokens, ids, tokens, ids]))


def _sqlstate(error: Exception) -> str | None:
    return getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
