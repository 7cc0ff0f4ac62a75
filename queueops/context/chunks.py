"""One attempt's way through the source of a ``context.iterate``. All of it may block, so it never runs on a loop."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error, transaction

from queueops.context.base import BaseContext
from queueops.context.sources import Chunk, Source
from queueops.context.turn import Turn
from queueops.rules.failures.endings import CANCELLED, LEASE_LOST, Ending, Outcome
from queueops.store import db
from queueops.store.attempts import sessions, yielding
from queueops.store.steps import iterations
from queueops.store.steps.iterations import Advance

# SQLite has one writer. Chunks that waited for it there would fill the gaps that each job leaves for other writers.
_sqlite_writer = threading.Lock()

Work = Callable[[list[Any]], object]


class Chunks:
    """Make one only after the step has been reached, so that its row exists."""

    is_paused = False
    yields_because = ""

    def __init__(self, context: BaseContext, step: str, source: Source, size: int, turn: Turn) -> None:
        self._context = context
        self._source = source
        self._size = size
        self._turn = turn
        context.link.store_marks()
        with self._own_queries():
            opened = iterations.open_step(context.claim, step)
        if opened is None:
            context.stop(LEASE_LOST)
        self._step, stored = opened
        cursor = source.resume(stored) if stored and stored.done else source.start()
        with self._own_queries():
            self.cursor = cursor.resumed(db.vendor().now)
            self._follow(iterations.advance_alone(context.claim, self._step, self.cursor, None))
        self._report_progress()
        turn.begin_step()

    def read(self) -> Chunk | None:
        self._context.check()
        return self._source.read(self.cursor, self._size)

    def store(self, chunk: Chunk) -> None:
        """Move the cursor past a chunk that is done."""
        self._refuse_if_cut_short()
        with self._own_queries():
            advance = iterations.advance_alone(self._context.claim, self._step, self.cursor, (chunk.size, chunk.end))
        self._after_chunk(advance)

    def do_next(self, work: Work) -> bool:
        """Returns whether there was a chunk."""
        chunk = self.read()
        if chunk is None:
            return False
        if chunk.items:
            work(chunk.items)
        self.store(chunk)
        return True

    def do_next_atomically(self, work: Work) -> bool:
        """As ``do_next``, in one transaction. The job's row is locked only at its end, so heartbeats get through."""
        self._context.check()
        tx = db.vendor()
        try:
            with ExitStack() as in_transaction:
                if tx.ONE_WRITER:
                    in_transaction.enter_context(self._as_the_only_writer())
                with self._own_queries():
                    own = tx.connection.get_autocommit()
                    in_transaction.enter_context(transaction.atomic(tx.connection.alias))
                    tx.begin(own=False)
                    sessions.tag_transaction(tx, self._step.tag)
                transaction.on_commit(tx.unlimit_idle_time, tx.connection.alias)  # before the handler's own callbacks
                chunk = self.read()
                if chunk is None:
                    return False
                if chunk.items:
                    with db.no_block_left_open(tx.connection):
                        work(chunk.items)
                self._refuse_if_cut_short()
                if own:
                    tx.limit_idle_time()
                advance = iterations.advance(tx, self._context.claim, self._step, self.cursor, (chunk.size, chunk.end))
                if advance is None:
                    self._context.stop(LEASE_LOST)
        finally:
            with suppress(Error):
                tx.unlimit_idle_time()
        self._after_chunk(advance)
        return True

    def finish(self) -> int:
        """Returns how many items there were, which the count at the start could only estimate."""
        self.cursor = self.cursor._replace(total=self.cursor.done)
        self._report_progress()
        return self.cursor.done

    def _refuse_if_cut_short(self) -> None:
        if self._context.abort_seen:  # The function may have given up halfway.
            self._context.check()
        if self._context.misuse:  # The function has caught the refusal of a step.
            raise self._context.misuse

    def _after_chunk(self, advance: Advance | None) -> None:
        self._follow(advance)
        self._context.renew()
        self._report_progress()
        self._turn.count_chunk()
        if self._may_start_again and self._turn.take_a_look():
            self._look_for_a_reason_to_yield()

    def _follow(self, advance: Advance | None) -> None:
        if advance is None:
            self._context.stop(LEASE_LOST)
        self.cursor = advance.cursor
        self.is_paused = advance.is_paused
        if advance.is_cancelled:
            self._report_progress()
            self._context.stop(CANCELLED)

    def _report_progress(self) -> None:
        """The note and the data stay as the handler has last given them."""
        given = self._context.last_progress or {}
        self._context.progress(self.cursor.done, self.cursor.total, given.get("note", ""), given.get("data"))

    def _look_for_a_reason_to_yield(self) -> None:
        had_its_turn = self._turn.is_over(self._context.run_time())
        with self._own_queries():
            self.yields_because = yielding.reason(self._context.claim, had_its_turn=had_its_turn)

    @contextmanager
    def _as_the_only_writer(self) -> Iterator[None]:
        while not _sqlite_writer.acquire(timeout=0.1):
            self._context.check()
        try:
            yield
        finally:
            _sqlite_writer.release()

    @property
    def _may_start_again(self) -> bool:
        """Whether its task allows the handler to run from the top without anybody's say."""
        claim = self._context.claim
        return claim.max_attempts > 1 and claim.on_crash == "retry"

    @contextmanager
    def _own_queries(self) -> Iterator[None]:
        if self._may_start_again:
            with self._context.own_queries():
                yield
            return
        try:
            with db.available():
                yield
        except db.Unavailable:
            self._context.stop(Outcome(Ending.INTERRUPTED, note="Stopped because the database was unavailable."))
