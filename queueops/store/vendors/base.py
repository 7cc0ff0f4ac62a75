"""The portable statements, and what each database must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar

from django.db import DatabaseError, DataError, IntegrityError
from django.db.models import Model

from queueops.conf import config
from queueops.models import Job, Timer
from queueops.models.timers import MAKE_WORK
from queueops.rules.flow import Hold
from queueops.store.records import Candidate, Change, JobRow, JobTerms, LaneShare, NewEvent, NewJob, Survey
from queueops.store.vendors import moved_clock

Columns = Mapping[str, Sequence[Any]]  # each column's value for each row

JOB_COLUMNS = ", ".join(JobRow._fields)
QUEUE_ORDER = "ORDER BY priority DESC, tenant, run_after, id"  # of a queue's ready or scheduled jobs
# Within one lane. If this named the priority and the tenant too, MariaDB would sort the lane and lock all its jobs.
LANE_ORDER = "ORDER BY run_after, id"
GATE_ORDER = "ORDER BY priority DESC, run_after, id"  # of those that a gate holds
LAST_PAUSE = "(SELECT MAX(at) FROM queueops_jobpause)"
_BEFORE_ALL = -(2**62), 0  # a run_after and an id
_JOB_WIDTH = len(JobRow._fields)
_CLAIM_COLUMNS = ", ".join(f"j.{column}" for column in Candidate._fields if column != "job")
_ADD_EVENT = "INSERT INTO queueops_event ({}) VALUES ({})".format(
    ", ".join(NewEvent._fields), ", ".join(["%s"] * len(NewEvent._fields))
)


def next_timers(kinds: Iterable[str]) -> str:
    """Columns for a SELECT: when the earliest timer of each kind is due."""
    return ", ".join(f"(SELECT at FROM queueops_timer WHERE kind = '{kind}' ORDER BY at LIMIT 1)" for kind in kinds)


_NEXT_TIMERS = next_timers(MAKE_WORK)


def stall_timeout() -> float:
    """How long a transaction of ours may stand idle, holding its locks, before the server ends it."""
    return min(max(config().lease / 3, 2), 10)


def columns_of(rows: Collection[Mapping[str, Any]]) -> Columns:
    """Transpose rows that name the same columns, in the same order."""
    names = next(iter(rows))
    columns = zip(*[row.values() for row in rows], strict=True)
    return dict(zip(names, columns, strict=True))


def is_uniform(values: Sequence[Any]) -> bool:
    return values.count(values[0]) == len(values)


def _as_candidates(rows: Iterable[Sequence[Any]]) -> list[Candidate]:
    return [Candidate(JobRow._make(row[:_JOB_WIDTH]), *row[_JOB_WIDTH:]) for row in rows]


class Vendor(ABC):
    """The SQL of one database, bound to a connection for the length of one transaction."""

    CLOCK: str  # microseconds since 1970 UTC
    IN_IDS: ClassVar[str]  # follows a column; its one parameter comes from ids()
    FOR_UPDATE: ClassVar[str] = "FOR UPDATE"
    SKIP_LOCKED: ClassVar[str] = "FOR UPDATE SKIP LOCKED"
    REPLACING_LOG: ClassVar[str] = "ON CONFLICT (job_id, token) DO UPDATE SET text = excluded.text"
    POLL: ClassVar[float] = 0.05  # seconds between an idle worker's looks at version()
    ONE_WRITER: ClassVar[bool] = False
    SEEKS_IN_SUBQUERIES: ClassVar[bool] = True  # by the values of the query around them
    INSERTS_IN_ONE_STATEMENT: ClassVar[bool] = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.dedicated: bool = getattr(connection, "queueops_dedicated", False)  # one of a worker's own
        self.woke_workers = False
        self.let_through: set[int] = set()  # the jobs that a gate has released, such as the next of a line
        self.without_end_hook: set[int] = set()  # the jobs whose sequel is stored, or that are being deleted
        self.next_timer: int | None = None  # the earliest that this transaction has set, of those that make work
        self.holds_with_timer: set[Hold] = set()  # of the jobs that this transaction has inserted as blocked
        if (moved := moved_clock.micros()) is not None:
            self.CLOCK = f"({moved})"

    # Running statements

    def unobserved(self) -> bool:
        """Whether a statement may skip Django's cursor: no query log, wrapper or test guard is there to miss it."""
        connection = self.connection
        if self.dedicated:
            return True
        watched = connection.queries_logged or connection.execute_wrappers or "cursor" in vars(connection)
        return not (watched or connection.needs_rollback or connection.connection is None)

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def execute(self, sql: str, params: Sequence[Any] = ()) -> int:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return int(cursor.rowcount)

    def write(self, sql: str, params: Sequence[Any] = ()) -> None:
        """``execute`` where the answer is not needed, so that the statement may travel with the next read."""
        self.execute(sql, params)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        with self.connection.cursor() as cursor:
            cursor.executemany(sql, rows)
            return int(cursor.rowcount)

    def fetch_each(self, sql: str, each: Sequence[Sequence[str | int]]) -> list[Sequence[Any]]:
        """The rows of one SELECT for each set of parameters. A server is asked for all of them at once."""
        return [self.fetch(sql, params) for params in each]

    def fetch_among(self, sql: str, names: Collection[str]) -> Sequence[Any]:
        """All the rows of a SELECT whose one parameter, in ``= %s``, is each of these names in turn."""
        return [row for rows in self.fetch_each(sql, [(name,) for name in names]) for row in rows]

    @abstractmethod
    def ids(self, ids: Iterable[int]) -> Any: ...

    @abstractmethod
    def jobs(self, index: str) -> str:
        """The job table as ``j``, read through the named index whatever the statistics say."""

    @cached_property
    def now(self) -> int:
        """The database's time, read again whenever jobs are locked so that no lease is judged by an old time."""
        [(now,)] = self.fetch(f"SELECT {self.CLOCK}")
        return int(now)

    # Transactions and locks

    @abstractmethod
    def begin(self, *, own: bool) -> None:
        """The first thing in a write transaction, be it our ``own`` or the caller's."""

    def pipelined(self) -> AbstractContextManager[Any]:
        """A scope around all of a write transaction, in which a write may be sent later, and so raise later."""
        return nullcontext()

    def foresee(self, read: Callable[[], object]) -> None:  # noqa: B027
        """Say that ``read`` will be called after the next read, so that both can share a round trip.

        It may be called now as well, and then gets no rows. So it must only read, and in one statement.
        """

    def indexed(self) -> AbstractContextManager[Any]:
        """A scope for reads in which ``jobs()`` holds."""
        return nullcontext()

    def limit_idle_time(self) -> None:  # noqa: B027
        """Have the server end the caller's transaction, too, if its process freezes from here on."""

    def unlimit_idle_time(self) -> None:  # noqa: B027
        """Undo ``limit_idle_time`` once that transaction is over."""

    @abstractmethod
    def lock(self, ids: Sequence[int]) -> None:
        """Hold these rows of the lock table, creating any that is missing."""

    @abstractmethod
    def lock_unique_values(self, digests: Sequence[str]) -> None:
        """Hold these rows of the table of unique values, creating any that is missing."""

    @abstractmethod
    def is_deadlock(self, error: Exception) -> bool: ...

    @abstractmethod
    def is_busy(self, error: Exception) -> bool:
        """Whether a wait for a lock ran out."""

    @abstractmethod
    def lacks_schema(self, error: Exception) -> bool:
        """Whether a table or a column is missing."""

    def is_refusal(self, error: Exception) -> bool:
        """Whether the database objects to the values themselves. Any other error, like a full disk, is an outage."""
        if isinstance(error, DataError | IntegrityError):
            return True
        return type(error) is DatabaseError and not error.__cause__  # raised by Django or by us, not by the driver

    def is_hang_up(self, error: Exception) -> bool:
        """Whether the connection was lost."""
        return False

    # A worker's own connections

    @staticmethod
    @abstractmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]: ...

    def prepare_session(self) -> None:  # noqa: B027
        """Runs after each connect."""

    def socket(self) -> int | None:
        """The descriptor to shut down when a statement hangs, if the driver has no timeout of its own."""
        return None

    def listen(self) -> None:  # noqa: B027
        """Ask to hear of new work."""

    def listener(self) -> int | None:
        """A descriptor that turns readable when there is news. Without one, a worker polls."""
        return None

    def version(self) -> object:
        """A value that changes when there may be new work."""
        [(last_event,)] = self.fetch("SELECT MAX(id) FROM queueops_event")
        return last_event

    def wake_workers(self) -> None:
        """Have idle workers look for work when this transaction commits."""
        self.woke_workers = True

    # Reading

    def distinct(self, index: str, state: str, column: str, after: str = "", where: str = "") -> Iterator[str]:
        """The values of an index's next column, at one probe each however many rows share them."""
        rows = f"{self.jobs(index)} WHERE state = '{state}' {where}"
        sql = f"SELECT {column} FROM {rows} AND {column} > %s ORDER BY {column}"
        while found := self.fetch(f"{sql} LIMIT 1", [after]):
            [(after,)] = found
            yield after

    def count(self, index: str, where: str, params: Sequence[Any], cap: int) -> int:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM {self.jobs(index)} WHERE {where} LIMIT %s) capped"
        [(count,)] = self.fetch(sql, [*params, cap])
        return int(count)

    def survey(self, worker: str) -> Survey:
        # Last name first: the front of each queue is littered with the index entries of jobs already claimed.
        last_queue = f"SELECT queue FROM {self.jobs('ready')} WHERE state = 'ready' {{}} ORDER BY queue DESC LIMIT 1"
        first_tenant = f"SELECT tenant FROM {self.jobs('tenant')} WHERE tenant > '' ORDER BY tenant LIMIT 1"
        [row] = self.fetch(
            f"SELECT {self.CLOCK}, EXISTS (SELECT 1 FROM queueops_worker WHERE id = %s AND NOT stopping), "
            f"(SELECT run_after FROM {self.jobs('scheduled')} WHERE state = 'scheduled' ORDER BY run_after LIMIT 1), "
            f"EXISTS (SELECT 1 FROM queueops_pause), ({last_queue.format('')}), {LAST_PAUSE}, "
            f"({first_tenant}), {_NEXT_TIMERS}",
            [worker],
        )
        self.now, registered, next_due, any_pause, queue, last_pause, any_tenant, *timers = row
        queues = []
        while queue is not None:
            queues.append(queue)
            found = self.fetch(last_queue.format("AND queue < %s"), [queue])
            if not found:
                break
            [(queue,)] = found
        paused = set()
        if any_pause:
            pauses = "SELECT queue FROM queueops_pause p WHERE p.until IS NULL OR p.until > %s"
            paused = {queue for (queue,) in self.fetch(pauses, [self.now])}
            queues = [queue for queue in queues if queue not in paused]
        return Survey(bool(registered), queues, next_due, timers, paused, last_pause, bool(any_tenant))

    def candidates(self, index: str, where: str, params: Sequence[Any]) -> list[Candidate]:
        return _as_candidates(self.fetch(f"{self._select_candidates(index)} WHERE {where}", params))

    def _select_candidates(self, index: str) -> str:
        return f"SELECT {JOB_COLUMNS}, {_CLAIM_COLUMNS} FROM {self.jobs(index)}"

    def existing_jobs(self, ids: Collection[int]) -> set[int]:
        if not ids:
            return set()
        sql = f"SELECT id FROM {self.jobs('')} WHERE id {self.IN_IDS}"
        return {job_id for (job_id,) in self.fetch(sql, [self.ids(ids)])}

    # Locking jobs

    def lock_ready(self, queue: str, count: int, only: str = "", params: Sequence[Any] = ()) -> list[Candidate]:
        """Lock the next ready jobs. One queue at a time: over a sort, MySQL would lock every ready job."""
        where = f"state = 'ready' AND queue = %s {only} {QUEUE_ORDER} LIMIT %s {self.SKIP_LOCKED}"
        return self.candidates("ready", where, [queue, *params, count])

    def lock_lanes(self, shares: Sequence[LaneShare], only: str, params: Sequence[Any]) -> list[list[Candidate]]:
        """Lock the next ready jobs of each of these lanes."""
        each: list[Sequence[Any]] = []
        for queue, priority, tenant, behind, jobs in shares:
            later, later_params = self.later_than(*((behind.run_after, behind.id) if behind else _BEFORE_ALL))
            each.append((queue, priority, tenant, *later_params, *params, jobs))
        where = f"state = 'ready' AND queue = %s AND priority = %s AND tenant = %s AND {later} {only}"
        sql = f"{self._select_candidates('ready')} WHERE {where} {LANE_ORDER} LIMIT %s {self.SKIP_LOCKED}"
        found = self.fetch_each(sql, each) if len(each) > 1 else [self.fetch(sql, each[0])]
        return list(map(_as_candidates, found))

    def later_than(self, run_after: int, job_id: int) -> tuple[str, list[int]]:
        """A condition, and its parameters, by which the index finds the jobs that follow this one in its lane."""
        return "(run_after, id) > (%s, %s)", [run_after, job_id]

    def lock_jobs(self, ids: Collection[int], *, wait: bool, most: int | None = None) -> dict[int, JobRow]:
        """Lock and read jobs, in the order of their ids. Unless told to ``wait``, leave out any that is locked."""
        if not ids:
            return {}
        limit = f"LIMIT {most:d}" if most else ""
        locking = self.FOR_UPDATE if wait else self.SKIP_LOCKED
        rows = self.fetch(
            f"SELECT {JOB_COLUMNS}, {self.CLOCK} FROM {self.jobs('')} WHERE id {self.IN_IDS} ORDER BY id "
            f"{limit} {locking}",
            [self.ids(ids)],
        )
        if wait and not self.ONE_WRITER:
            # Forget the cached time: the statement read the clock before it waited.
            vars(self).pop("now", None)
        elif rows:
            last_row = rows[-1]
            self.now = last_row[_JOB_WIDTH]  # the clock follows the job's columns
        jobs = [JobRow._make(row[:_JOB_WIDTH]) for row in rows]
        return {job.id: job for job in jobs}

    # Writing many rows at once

    def change_jobs(self, changes: Sequence[Change]) -> int:
        """Apply changes that set the same columns, and write their events. Returns how many jobs matched."""
        jobs = [change.job for change in changes]
        guard: Columns = {"state": [job.state for job in jobs], "token": [job.token for job in jobs]}
        values = columns_of([change.values for change in changes])
        events = [change.event for change in changes if change.event]
        return self._update_with_events([job.id for job in jobs], values, guard, events)

    def _update_with_events(self, ids: list[int], values: Columns, guard: Columns, events: list[NewEvent]) -> int:
        matched = self._update(Job, ids, values, guard)
        self.add_events(events)
        return matched

    def together(self) -> AbstractContextManager[Any]:
        """A scope whose calls of ``update`` and ``add`` may go as one statement at its end, so must share no row."""
        return nullcontext()

    def update(self, model: type[Model], rows: Mapping[int, Mapping[str, Any]]) -> None:
        """Give each row, by id, its own values for the same columns."""
        if rows:
            self._update(model, list(rows), columns_of(rows.values()), {})

    @abstractmethod
    def _update(self, model: type[Model], ids: list[int], values: Columns, guard: Columns) -> int:
        """Update the rows that still have the values in ``guard``, NULL included. Returns how many did."""

    def add(self, model: type[Model], columns: Columns, on_conflict: str = "") -> None:
        rows = list(zip(*columns.values(), strict=True))
        if not rows:
            return
        names = ", ".join(map(self.connection.ops.quote_name, columns))
        placeholders = ", ".join(["%s"] * len(columns))
        self.execute_many(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({placeholders}) {on_conflict}", rows)

    def add_with_next(self, model: type[Model], columns: Columns) -> None:
        """Like ``add``, but it may share the statement of the ``change_jobs`` that must follow."""
        self.add(model, columns)

    def add_events(self, events: Sequence[NewEvent]) -> None:
        if events:
            self.execute_many(_ADD_EVENT, events)

    def delete(self, model: type[Model], ids: Collection[int]) -> None:
        if ids:
            self.execute(f"DELETE FROM {model._meta.db_table} WHERE id {self.IN_IDS}", [self.ids(ids)])

    def delete_timers(self, kind: str, subjects: Collection[str]) -> None:
        """Steps over those that are locked. The kind must not be looked up by its index, which has very many."""
        sql = f"SELECT id, kind FROM queueops_timer WHERE subject = %s {self.SKIP_LOCKED}"
        self.delete(Timer, [timer_id for timer_id, its_kind in self.fetch_among(sql, subjects) if its_kind == kind])

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        """Create jobs, each with its event."""
        names = (*JobTerms._fields, "payload", "run_after", "enqueued_at", "changed_at", "nonce")
        columns = ", ".join(map(self.connection.ops.quote_name, names))
        placeholders = ", ".join(["%s"] * len(names))
        now = self.now
        self.execute_many(
            f"INSERT INTO queueops_job ({columns}) VALUES ({placeholders})",
            [(*job.terms, job.payload, job.run_after(now), now, now, nonce) for job in jobs],
        )
        ids = self.inserted_ids(len(jobs), nonce)
        self.execute_many(
            "INSERT INTO queueops_event (job_id, at, kind, state, actor, note) VALUES (%s, %s, %s, %s, %s, %s)",
            [(job_id, now, "enqueued", job.terms.state, actor, note) for job_id, job in zip(ids, jobs, strict=True)],
        )
        return ids

    def inserted_ids(self, count: int, nonce: int) -> list[int]:
        raise NotImplementedError
