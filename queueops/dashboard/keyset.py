"""Walk jobs from the latest change backwards, at a cost that does not depend on how many there are."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import BigIntegerField, BooleanField, ExpressionWrapper, F, Q, QuerySet, Value

from queueops.models import Job


class Position(NamedTuple):
    changed_at: int  # microseconds
    id: int


class Entry(NamedTuple):
    position: Position
    matches: bool


def walk(runs: Sequence[QuerySet[Job]], test: Q, after: Position | None, expected: int) -> Iterator[Entry]:
    """Merge runs, each of which one index holds in order. About ``expected`` entries will be taken.

    ``test`` is selected rather than filtered on, so that the database reads a known number of rows even if none match.
    """
    chunk = max(expected // max(len(runs), 1), min(expected, 51))
    return heapq.merge(*(_walk_one(run, test, after, chunk) for run in runs), reverse=True)


def _walk_one(run: QuerySet[Job], test: Q, after: Position | None, chunk: int) -> Iterator[Entry]:
    micros = ExpressionWrapper(F("changed_at"), BigIntegerField())
    matches = ExpressionWrapper(test, BooleanField()) if test else Value(True)
    rows = run.order_by("-changed_at", "-id").values_list(micros, "id", matches)
    while True:
        if after is None:
            found = list(rows[:chunk])
        else:
            # Two ranges rather than one OR: a bulk enqueue gives very many jobs the same instant.
            found = list(rows.filter(changed_at=after.changed_at, id__lt=after.id)[:chunk])
            found += rows.filter(changed_at__lt=after.changed_at)[: chunk - len(found)]
        for changed_at, job_id, matched in found:
            after = Position(changed_at, job_id)
            yield Entry(after, matched)
        if len(found) < chunk:
            return
