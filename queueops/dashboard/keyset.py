"""Walk jobs from the latest change backwards, at a cost that does not depend on how many there are."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet

from queueops.models import Job
from queueops.store import db


class Position(NamedTuple):
    changed_at: int  # microseconds
    id: int


Entry = tuple[int, int, bool]  # a position, and whether the job there passes the test
Run = dict[str, str]  # the values that pick out jobs which one index holds in order of their last change


def entries(jobs: QuerySet[Job], test: Q) -> QuerySet[Job, Any]:
    """The test is selected rather than filtered on, so that a known number of rows is read even if none pass."""
    passes = ExpressionWrapper(test or Q(id__isnull=False), BooleanField())
    return jobs.order_by("-changed_at", "-id").values_list("changed_at", "id", passes)


def walk(rows: QuerySet[Job, Any], runs: Sequence[Run], after: Position | None, expected: int) -> Iterator[Entry]:
    """Merge the runs of ``entries()``, of which about ``expected`` will be taken."""
    chunk = max(expected // max(len(runs), 1), min(expected, 51))
    return heapq.merge(*(_walk_one(rows.filter(**run), after, chunk) for run in runs), reverse=True)


def _walk_one(rows: QuerySet[Job, Any], after: Position | None, chunk: int) -> Iterator[Entry]:
    while True:
        if after is None:
            found = _fetch(rows, chunk)
        else:
            # Two ranges rather than one OR: a bulk enqueue gives very many jobs the same instant.
            found = _fetch(rows.filter(changed_at=after.changed_at, id__lt=after.id), chunk)
            found += _fetch(rows.filter(changed_at__lt=after.changed_at), chunk - len(found))
        yield from found
        if len(found) < chunk:
            return
        after = Position(*found[-1][:2])


def _fetch(rows: QuerySet[Job, Any], most: int) -> list[Entry]:
    """As the driver gives them: making a datetime of each would cost more than the query."""
    try:
        return list(db.vendor().fetch(*rows[:most].query.get_compiler(rows.db).as_sql()))
    except EmptyResultSet:
        return []
