"""The portable statements, and what each database must supply."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, ClassVar

from django.db import DatabaseError

from queueops.conf import config
from queueops.store.records import Candidate, ClaimId, NewJob, Report, Survey

CANDIDATE_COLUMNS = ", ".join(f"j.{column}" for column in Candidate._fields)
CLAIM_ORDER = "ORDER BY priority DESC, run_after, id"
START = (
    "state = 'running', reason = '', attempts = attempts + 1, progress = NULL, "
    "worker = %s, token = %s, lease_expires_at = %s, started_at = %s, changed_at = %s"
)
COMPLETE = "state = 'completed', token = NULL, lease_expires_at = NULL, crashes = 0, error = '', cause = NULL"
EVENT = "INSERT INTO queueops_event (job_id, at, kind, state, actor, token, attempt)"


def stall_timeout() -> float:
    """How long a transaction of ours may stand idle, holding its locks, before the server ends it."""
    return min(max(config().lease / 3, 2), 10)


def expect(matched: int, wanted: int) -> None:
    """Undo the transaction if an update of rows that it holds locked did not match them all."""
    if matched != wanted:
        raise DatabaseError(f"A guarded update matched {matched} rows instead of {wanted}.")


class Vendor(ABC):
    """The SQL of one database, bound to a connection for the length of one transaction."""

    CLOCK: ClassVar[str]  # microseconds since 1970 UTC
    IN_IDS: ClassVar[str]  # follows a column; its one parameter comes from ids()
    FOR_UPDATE: ClassVar[str] = "FOR UPDATE"
    SKIP_LOCKED: ClassVar[str] = "FOR UPDATE SKIP LOCKED"
    POLL: ClassVar[float] = 0.05  # seconds between an idle worker's looks at version()
    ONE_WRITER: ClassVar[bool] = False
    SEEKS_IN_SUBQUERIES: ClassVar[bool] = True  # by the values of the query around them
    INSERTS_IN_ONE_STATEMENT: ClassVar[bool] = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.dedicated: bool = getattr(connection, "queueops_dedicated", False)  # a coordinator's own connection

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

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        with self.connection.cursor() as cursor:
            cursor.executemany(sql, rows)
            return int(cursor.rowcount)

    @abstractmethod
    def ids(self, ids: Iterable[int]) -> Any: ...

    @abstractmethod
    def jobs(self, index: str) -> str:
        """The job table as ``j``, read through the named index whatever the statistics say."""

    @cached_property
    def now(self) -> int:
        """The database's time when this transaction first asked. Guards use ``CLOCK`` itself instead."""
        return int(self.fetch(f"SELECT {self.CLOCK}")[0][0])

    # Transactions and locks

    @abstractmethod
    def begin(self, *, own: bool) -> None:
        """The first thing in a write transaction, be it our ``own`` or the caller's."""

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
    def is_deadlock(self, error: Exception) -> bool: ...

    @abstractmethod
    def is_busy(self, error: Exception) -> bool:
        """A wait for a lock ran out."""

    # A coordinator's connection

    @staticmethod
    @abstractmethod
    def dedicated_options(options: dict[str, Any]) -> dict[str, Any]: ...

    def prepare_session(self) -> None:  # noqa: B027
        """Runs after each connect."""

    def socket(self) -> int | None:
        """The descriptor to shut down when a statement hangs, if the driver has no timeout of its own."""
        return None

    def listener(self) -> int | None:
        """A descriptor that turns readable when there is news. Without one, a worker polls."""
        return None

    def version(self) -> object:
        """A value that changes when there may be new work."""
        return self.fetch("SELECT MAX(id) FROM queueops_event")[0][0]

    def notify(self) -> None:  # noqa: B027
        """Wake idle workers when this transaction commits."""

    # Reading

    def distinct(self, index: str, state: str, column: str, after: str = "", **equal: str) -> Iterator[str]:
        """The values of an index's next column, at one probe each however many rows share them."""
        prefix = "".join(f" AND {name} = %s" for name in equal)
        sql = (
            f"SELECT {column} FROM {self.jobs(index)} WHERE state = '{state}'{prefix} AND {column} > %s "
            f"ORDER BY {column} LIMIT 1"
        )
        while found := self.fetch(sql, [*equal.values(), after]):
            after = found[0][0]
            yield after

    def count(self, index: str, where: str, params: Sequence[Any], cap: int) -> int:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 FROM {self.jobs(index)} WHERE {where} LIMIT %s) capped"
        return int(self.fetch(sql, [*params, cap])[0][0])

    def survey(self, worker: str) -> Survey:
        self.now, registered, next_due, any_pause = self.fetch(
            f"SELECT {self.CLOCK}, EXISTS (SELECT 1 FROM queueops_worker WHERE id = %s), "
            f"(SELECT run_after FROM {self.jobs('scheduled')} WHERE state = 'scheduled' ORDER BY run_after LIMIT 1), "
            "EXISTS (SELECT 1 FROM queueops_pause)",
            [worker],
        )[0]
        pauses = "SELECT queue FROM queueops_pause p WHERE p.until IS NULL OR p.until > %s"
        paused = {queue for (queue,) in self.fetch(pauses, [self.now])} if any_pause else ()
        return Survey(bool(registered), [queue for queue in self._ready_queues() if queue not in paused], next_due)

    def _ready_queues(self) -> Iterator[str]:
        """Last name first: the front of each queue is littered with the index entries of jobs already claimed."""
        sql = f"SELECT queue FROM {self.jobs('ready')} WHERE state = 'ready' {{}} ORDER BY queue DESC LIMIT 1"
        found = self.fetch(sql.format(""))
        while found:
            yield found[0][0]
            found = self.fetch(sql.format("AND queue < %s"), found[0])

    def candidates(self, queue: str, count: int) -> list[Candidate]:
        """Lock the next ready jobs. One queue at a time: over a sort, MySQL would lock every ready job."""
        sql = (
            f"SELECT {CANDIDATE_COLUMNS} FROM {self.jobs('ready')} WHERE state = 'ready' AND queue = %s "
            f"{CLAIM_ORDER} LIMIT %s {self.SKIP_LOCKED}"
        )
        return list(map(Candidate._make, self.fetch(sql, [queue, count])))

    # Transitions, each with its event

    def insert(self, jobs: Sequence[NewJob], nonce: int, actor: str, note: str) -> list[int]:
        names = (*NewJob._fields[:-2], "run_after", "enqueued_at", "changed_at", "nonce")
        columns = ", ".join(map(self.connection.ops.quote_name, names))
        now = self.now
        self.execute_many(
            f"INSERT INTO queueops_job ({columns}) VALUES ({', '.join(['%s'] * len(names))})",
            [(*job[:-2], now + job.delay if job.due is None else job.due, now, now, nonce) for job in jobs],
        )
        ids = self.inserted_ids(len(jobs), nonce)
        self.execute_many(
            "INSERT INTO queueops_event (job_id, at, kind, state, actor, note) VALUES (%s, %s, %s, %s, %s, %s)",
            [(job_id, now, "enqueued", job.state, actor, note) for job_id, job in zip(ids, jobs, strict=True)],
        )
        return ids

    def inserted_ids(self, count: int, nonce: int) -> list[int]:
        raise NotImplementedError

    def start(self, jobs: Sequence[Candidate], worker: str, token: int, expires: int) -> int:
        """Turn locked candidates into running jobs. Returns how many rows matched."""
        ids = self.ids([job.id for job in jobs])
        sql = f"UPDATE {self.jobs('')} SET {START} WHERE id {self.IN_IDS} AND state = 'ready'"
        matched = self.execute(sql, [worker, token, expires, self.now, self.now, ids])
        self._record(ids, "claimed", "running")
        return matched

    def complete(self, reports: Sequence[Report]) -> set[ClaimId]:
        """Complete the jobs whose lease still holds. Returns their ids and tokens."""
        results = {report.claim.id: report.outcome.result for report in reports}
        live = f"id {self.IN_IDS} AND lease_expires_at > {self.CLOCK}"
        sql = f"SELECT id, token, {self.CLOCK} FROM {self.jobs('')} WHERE {live} {self.FOR_UPDATE}"
        rows = self.fetch(sql, [self.ids([job_id for job_id, _ in results])])
        if done := results.keys() & [row[:2] for row in rows]:
            self.now = rows[-1][2]
            self._record(self.ids([job_id for job_id, _ in done]), "completed", "completed")
        alike = defaultdict(list)
        for job_id, token in done:
            alike[token, results[job_id, token]].append(job_id)
        sql = f"UPDATE {self.jobs('')} SET {COMPLETE}, result_json = %s, changed_at = %s WHERE {live} AND token = %s"
        for (token, result), ids in alike.items():
            expect(self.execute(sql, [result, self.now, self.ids(ids), token]), len(ids))
        return done

    def _record(self, ids: Any, kind: str, state: str) -> None:
        """Write an event for each of these running jobs."""
        self.execute(
            f"{EVENT} SELECT id, %s, '{kind}', '{state}', worker, token, attempts FROM {self.jobs('')} "
            f"WHERE id {self.IN_IDS}",
            [self.now, ids],
        )
