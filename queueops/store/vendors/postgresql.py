"""PostgreSQL: a batch and its events go in one statement, and NOTIFY wakes idle workers.

Behind a pooler nothing may outlive a transaction, so prepared statements and LISTEN are for direct connections only.
"""

import json
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from django.db import Error, transaction
from django.db.models import Model

from queueops.models import Event, Job
from queueops.models.timers import MAKE_WORK
from queueops.store.records import JobTerms, NewEvent, NewJob, Survey
from queueops.store.vendors.base import LAST_PAUSE, Columns, Vendor, is_uniform, next_timers, stall_timeout
from queueops.store.vendors.pipeline import Pipeline

# There are no index hints, and statistics are stale whenever a queue is interesting: just after it has filled up.
_ONLY_INDEXES = dict.fromkeys(
    ["enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_incremental_sort", "jit"], "off"
)
_PREPARE_AFTER = 20  # enqueues on one connection; planning the statement costs more than running it
_TYPES = {
    "BigIntegerField": "bigint",
    "ForeignKey": "bigint",
    "IntegerField": "int",
    "SmallIntegerField": "smallint",
    "BooleanField": "boolean",
    "FloatField": "float8",
    "JSONField": "jsonb",
}
# Bad data, a constraint, a limit on size, an exception from a trigger.
_REFUSALS = ("22", "23", "54", "P0")


@cache
def _type_of(model: type[Model], column: str) -> str:
    return _TYPES.get(model._meta.get_field(column).get_internal_type(), "text")


_CLOCK = "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
_TERMS = ", ".join(f"(r->0->>{n})::{_type_of(Job, name)} AS {name}" for n, name in enumerate(JobTerms._fields))
_GIVEN = ", ".join([*JobTerms._fields, "payload"])
# Jobs come in runs of [terms, due, delay, [payloads]], so that what they share is parsed once.
_INSERT = f"""
    WITH clock AS (SELECT {_CLOCK} AS now), runs AS MATERIALIZED (
        SELECT {_TERMS}, (r->>1)::bigint AS due, (r->>2)::bigint AS delay, r->3 AS payloads
        FROM jsonb_array_elements(%s::jsonb) r
    ), jobs AS (
        INSERT INTO queueops_job ({_GIVEN}, run_after, enqueued_at, changed_at, nonce)
        SELECT {_GIVEN}, COALESCE(due, now + delay), now, now, %s
        FROM clock, runs, jsonb_array_elements_text(payloads) payload RETURNING id, state, enqueued_at
    )
    INSERT INTO queueops_event (job_id, at, kind, state, actor, note)
    SELECT id, enqueued_at, 'enqueued', state, %s, %s FROM jobs
    RETURNING job_id, at, CASE WHEN %s THEN pg_notify('queueops', '') END"""
# Ends a statement that updates jobs. Its answer may be read only after the commit, so the server does the checking.
_GUARD = """SELECT ('A guarded update matched ' || COUNT(*) || ' rows instead of ' || %s)::int
    FROM part0 HAVING COUNT(*) != %s"""
_LAST_QUEUE = "SELECT queue FROM queueops_job WHERE state = 'ready' {} ORDER BY queue DESC LIMIT 1"
_SURVEY = f"""
    SELECT EXISTS (SELECT 1 FROM queueops_worker WHERE id = %s AND NOT stopping), ARRAY(
        WITH RECURSIVE ready (name) AS (
            ({_LAST_QUEUE.format("")}) UNION ALL
            SELECT next.queue FROM ready, LATERAL ({_LAST_QUEUE.format("AND queue < name")}) next
        )
        SELECT name::text FROM ready
    ), ARRAY(SELECT queue::text FROM queueops_pause WHERE until IS NULL OR until > {_CLOCK}),
    (SELECT run_after FROM queueops_job WHERE state = 'scheduled' ORDER BY run_after LIMIT 1),
    {LAST_PAUSE}, (SELECT tenant FROM queueops_job WHERE tenant > '' ORDER BY tenant LIMIT 1),
    {_CLOCK}, {next_timers(MAKE_WORK)}"""


class _Statement(NamedTuple):
    sql: str
    params: list[Any]


@dataclass
class _Session:
    """What is known about one connection of the driver."""

    driver: Any
    inserts: int = 0
    cursor: Any = None  # prepares the enqueue's statement; only where there is no pooler
    pipeline: Pipeline | None = None  # only on a worker's own connection, where there is no pooler
    notifications: int = 0

    def notified(self, _: object) -> None:
        self.notifications += 1


class PostgreSQL(Vendor):
    CLOCK = _CLOCK
    IN_IDS = "= ANY(%s::bigint[])"
    INSERTS_IN_ONE_STATEMENT = True
    _notify_after = 0.0
    _gathered: list[_Statement] | None = None  # inside ``together``
    _riders: tuple[_Statement, ...] = ()  # from ``add_with_next``

    @property
    def session(self) -> _Session:
        known = getattr(self.connection, "queueops_session", None)
        if known is None or known.driver is not self.connection.connection:
            known = self.connection.queueops_session = _Session(self.connection.connection)
        return known

    @property
    def direct(self) -> bool:
        """A worker's own connection with no pooler in between, so its settings are made once."""
        return self.session.pipeline is not None

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        session = self.session
        if session.pipeline:
            return session.pipeline.fetch(sql, params)
        if sql is _INSERT and session.cursor and self.unobserved():
            with self.connection.wrap_database_errors:
                return list(session.cursor.execute(sql, params, prepare=True).fetchall())
        return super().fetch(sql, params)

    def _run(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Run a statement whose answer is not needed."""
        if pipeline := self.session.pipeline:
            pipeline.write(sql, params)
        else:
            self.execute(sql, params)

    def pipelined(self) -> AbstractContextManager[Any]:
        pipeline = self.session.pipeline
        is_outermost = not self.connection.savepoint_ids
        return pipeline.transaction() if pipeline and is_outermost else nullcontext()

    def foresee(self, read: Callable[[], object]) -> None:
        if pipeline := self.session.pipeline:
            pipeline.foresee(read)

    def fetch_each(self, sql: str, each: Sequence[Sequence[str | int]]) -> list[Sequence[Any]]:
        if not each:
            return []
        types = ["text" if isinstance(value, str) else "bigint" for value in each[0]]
        given = tuple(f"(given->>{position})::{sql_type}" for position, sql_type in enumerate(types))
        sets = "jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS sets (given, number)"
        # OFFSET 0 stops the planner from turning the lookups into a join, which could scan a whole index.
        lookups = f"SELECT number, found.* FROM {sets}, LATERAL (SELECT * FROM ({sql % given}) one OFFSET 0) found"
        found: list[list[Any]] = [[] for _ in each]
        for number, *row in self.fetch(lookups, [json.dumps(each)]):
            found[number - 1].append(row)
        return list(found)

    def _can_prepare(self) -> bool:
        driver = self.connection.connection
        if not hasattr(driver, "pgconn"):  # psycopg 2
            return False
        [(backend_pid,)] = self.fetch("SELECT pg_backend_pid()")
        return bool(backend_pid == driver.info.backend_pid)  # A pooler makes up the pid that it tells the client.

    def _start_preparing_enqueues(self) -> None:
        driver = self.connection.connection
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
        if self.dedicated:
            settings["lock_timeout"] = f"{stall_timeout() * 500:.0f}"
        return settings

    def _set(self, settings: dict[str, str], *, local: bool) -> None:
        calls = ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
        self.execute(f"SELECT {calls}")

    def lock(self, ids: Sequence[int]) -> None:
        self._run(
            "INSERT INTO queueops_lock (id) SELECT unnest(%s::int[]) "
            "ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE false",  # which still locks the row
            [self.ids(ids)],
        )

    def lock_unique_values(self, digests: Sequence[str]) -> None:
        self._run(
            "INSERT INTO queueops_uniquevalue (digest) SELECT jsonb_array_elements_text(%s::jsonb) "
            "ON CONFLICT (digest) DO UPDATE SET job_id = NULL WHERE false",
            [json.dumps(digests)],
        )

    def write(self, sql: str, params: Sequence[Any] = ()) -> None:
        self._run(sql, params)

    def delete(self, model: type[Model], ids: Collection[int]) -> None:
        if ids:
            self._run(f"DELETE FROM {model._meta.db_table} WHERE id {self.IN_IDS}", [self.ids(ids)])

    def delete_timers(self, kind: str, subjects: Collection[str]) -> None:
        named = "subject = ANY(ARRAY(SELECT jsonb_array_elements_text(%s::jsonb))) AND kind || '' = %s"
        unlocked = f"SELECT id FROM queueops_timer WHERE {named} {self.SKIP_LOCKED}"
        self._write(
            _Statement(f"DELETE FROM queueops_timer WHERE id = ANY(ARRAY({unlocked}))", [json.dumps(subjects), kind])
        )

    def is_deadlock(self, error: Exception) -> bool:
        return _sqlstate(error) in ("40P01", "40001")

    def is_busy(self, error: Exception) -> bool:
        return _sqlstate(error) == "55P03"

    def lacks_schema(self, error: Exception) -> bool:
        return _sqlstate(error) in ("42P01", "42703")  # undefined_table, undefined_column

    def _on_our_clock(self, sql: str) -> str:
        return sql if self.CLOCK is _CLOCK else sql.replace(_CLOCK, self.CLOCK)

    def is_refusal(self, error: Exception) -> bool:
        return super().is_refusal(error) or (_sqlstate(error) or "").startswith(_REFUSALS)

    def is_hang_up(self, error: Exception) -> bool:
        return (_sqlstate(error) or "08").startswith(("08", "57P"))  # the driver's own errors have no code

    @staticmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]:
        from django.db.backends.postgresql.psycopg_any import IsolationLevel

        kept = {name: value for name, value in options.items() if name != "pool"}
        if "prepare_threshold" in kept:  # Once psycopg has prepared a statement, its rollbacks deallocate ours too.
            kept["prepare_threshold"] = None
        return {**kept, "connect_timeout": math.ceil(stall_timeout()), "isolation_level": IsolationLevel.READ_COMMITTED}

    def prepare_session(self) -> None:
        if self._can_prepare():
            self.session.pipeline = Pipeline(self.connection)
            self._set({**self._settings(), "plan_cache_mode": "force_generic_plan"}, local=False)

    def listen(self) -> None:
        if self.direct:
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

    def wake_workers(self) -> None:
        if self.woke_workers:
            return
        self.woke_workers = True
        if self.dedicated:
            self._run("SELECT pg_notify('queueops', '')")  # NOTIFY cannot be prepared.
        else:
            self._notify_after_commit()

    def _notify_after_commit(self) -> None:
        """Commits that notify take turns across the whole cluster, each until it is on disk. The caller's must not."""
        blocks = self.connection.atomic_blocks
        # A TestCase never commits, and its tests may count their callbacks.
        if blocks and self.connection.commit_on_exit and not getattr(blocks[0], "_from_testcase", False):
            transaction.on_commit(self._notify, self.connection.alias)

    def _notify(self) -> None:
        if self._may_notify():
            with suppress(Error):  # The caller's work is committed, and workers find it within a second anyway.
                self.execute("NOTIFY queueops")

    def survey(self, worker: str) -> Survey:
        [row] = self.fetch(self._on_our_clock(_SURVEY), [worker])
        registered, with_ready_jobs, paused_queues, next_due, last_pause, any_tenant, self.now, *timers = row
        paused = set(paused_queues)
        queues = [queue for queue in with_ready_jobs if queue not in paused]
        return Survey(registered, queues, next_due, timers, paused, last_pause, bool(any_tenant))

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        is_alone = self.connection.get_autocommit()
        notify = is_alone and self._may_notify()
        self.connection.close_if_health_check_failed()
        alike = groupby(jobs, lambda job: (job.terms, job.due, job.delay))
        runs = [(*shared, [job.payload for job in run]) for shared, run in alike]
        rows = self.fetch(self._on_our_clock(_INSERT), [json.dumps(runs), nonce, actor, note, notify])
        self.session.inserts += 1
        if self.session.inserts == _PREPARE_AFTER and not self.dedicated and self._can_prepare():
            self._start_preparing_enqueues()
        if not is_alone:
            self.wake_workers()
        _, self.now, _ = rows[0]
        return sorted(job_id for job_id, _, _ in rows)

    @classmethod
    def _may_notify(cls) -> bool:
        """Whether this enqueue may send a NOTIFY.

        Commits that notify take turns across the whole cluster, so a long stream of enqueues sends 100 a second.

        A worker that has been woken looks again shortly after, and so finds the jobs that came in silence.
        """
        now = time.monotonic()
        if now < cls._notify_after:
            return False
        cls._notify_after = max(cls._notify_after, now - 2) + 0.01
        return True

    @contextmanager
    def together(self) -> Iterator[None]:
        gathered: list[_Statement] = []
        self._gathered = gathered
        try:
            yield
        finally:
            self._gathered = None
        if gathered:
            self._write(*gathered)

    def _write(self, *statements: _Statement) -> None:
        if self._gathered is None:
            parts, params = _as_parts(statements)
            self._run(f"{parts} SELECT 1", params)
        else:
            self._gathered += statements

    def _update_with_events(self, ids: list[int], values: Columns, guard: Columns, events: list[NewEvent]) -> int:
        recording = [self._recording(events)] if events else []
        riders = self._riders
        self._riders = ()
        parts, params = _as_parts([self._updating(Job, ids, values, guard), *recording, *riders])
        if self.direct:
            self._run(f"{parts} {_GUARD}", [*params, len(ids), len(ids)])
            return len(ids)
        [(matched,)] = self.fetch(f"{parts} SELECT COUNT(*) FROM part0", params)
        return int(matched)

    def _update(self, model: type[Model], ids: list[int], values: Columns, guard: Columns) -> int:
        self._write(self._updating(model, ids, values, guard))
        return len(ids)  # Only ``update`` calls this, and it has no guard.

    def add(self, model: type[Model], columns: Columns, on_conflict: str = "") -> None:
        if any(columns.values()):
            sql, params = self._adding(model, columns)
            self._write(_Statement(f"{sql} {on_conflict}", params))

    def add_with_next(self, model: type[Model], columns: Columns) -> None:
        self._riders = (*self._riders, self._adding(model, columns))

    def add_events(self, events: Sequence[NewEvent]) -> None:
        if events:
            self._write(self._recording(events))

    def _recording(self, events: Sequence[NewEvent]) -> _Statement:
        columns = zip(*events, strict=True)
        return self._adding(Event, dict(zip(NewEvent._fields, columns, strict=True)))

    # Each value that differs between rows is looked up in a JSON parameter. A join would do as well, but the planner
    # could get that wrong.

    def _updating(self, model: type[Model], ids: list[int], values: Columns, guard: Columns) -> _Statement:
        params = []

        def of_each_row(name: str, column: Sequence[Any]) -> str:
            if is_uniform(column):
                params.append(column[0])
                return f"%s::{_type_of(model, name)}"
            params.append(json.dumps(dict(zip(ids, column, strict=True))))
            return f"(%s::jsonb ->> id::text)::{_type_of(model, name)}"

        assignments = ", ".join([f"{name} = {of_each_row(name, column)}" for name, column in values.items()])
        # Unlike =, IS NOT DISTINCT FROM cannot use an index, and so it leaves the planner with the primary key.
        guards = [f"{name} IS NOT DISTINCT FROM {of_each_row(name, column)} AND " for name, column in guard.items()]
        sql = f"UPDATE {model._meta.db_table} SET {assignments} WHERE {''.join(guards)}id {self.IN_IDS}"
        return _Statement(sql, [*params, self.ids(ids)])

    def _adding(self, model: type[Model], columns: Columns) -> _Statement:
        values = []
        params = []
        for name, column in columns.items():
            if is_uniform(column):
                params.append(column[0])
                values.append(f"%s::{_type_of(model, name)}")
            else:
                params.append(json.dumps(column))
                values.append(f"(%s::jsonb ->> n)::{_type_of(model, name)}")
        rows = f"SELECT {', '.join(values)} FROM generate_series(0, %s::int) n"
        sql = f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) {rows}"
        first_column = next(iter(columns.values()))
        return _Statement(sql, [*params, len(first_column) - 1])


def _as_parts(statements: Sequence[_Statement]) -> _Statement:
    """The beginning of one statement that does the work of all these, under the names part0, part1 and so on."""
    parts = ", ".join([f"part{n} AS ({statement.sql} RETURNING 1)" for n, statement in enumerate(statements)])
    return _Statement(f"WITH {parts}", [value for statement in statements for value in statement.params])


def _sqlstate(error: Exception) -> str | None:
    return getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
