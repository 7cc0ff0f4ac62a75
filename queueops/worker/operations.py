"""The chores that carry on what an operator began."""

from collections.abc import Iterator

from queueops.store import bulk, queues, receipts
from queueops.worker.maintenance import Chore


def chores() -> list[Chore]:
    return [Chore("bulk", _advance_bulk_actions, 1), Chore("tidy", _tidy, 5)]


def _advance_bulk_actions() -> Iterator[bool]:
    """A part of each in turn, so that a large action does not keep a small one waiting."""
    advanced = True
    while advanced:
        advanced = False
        for bulk_id in bulk.running():
            if done := bulk.advance(bulk_id, wait=False):
                advanced = True
                yield bool(done.changed)


def _tidy() -> Iterator[None]:
    queues.record_ended_pauses()
    while receipts.prune() == receipts.AT_ONCE:
        yield None
