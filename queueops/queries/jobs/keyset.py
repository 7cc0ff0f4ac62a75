"""Walk jobs from the latest change backwards, at a cost that does not depend on how many there are."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, repeat
from typing import NamedTuple

from django.db.models import BooleanField, ExpressionWrapper, Q

from queueops.fields import to_micros
from queueops.models import Job
from queueops.store import db


class Position(NamedTuple):
    changed_at: int  # microseconds
    id: int


class Entry(NamedTuple):
    changed_at: int
    id: int
    passes: bool  # whether the job passes the test

    @property
    def position(self) -> Position:
        return Position(self.changed_at, self.id)


IndexRange = dict[str, str]  # columns and values that pick out jobs which one index holds in order of their last change

_FIRST_CHUNK = 100  # Where matches are many, this fills a page and the rest is never read.


def selected(test: Q) -> "ExpressionWrapper[Q]":
    """The test as a boolean column. An empty test is true of every job."""
    return ExpressionWrapper(test or Q(id__isnull=False), BooleanField())


class Scanner:
    """Reads index ranges, and says of each job whether it passes a test.

    The test is selected rather than filtered on, so that a known number of rows is read even if none pass.
    """

    def __init__(self, test: Q, since: datetime | None, until: datetime | None) -> None:
        # Compiled once: there may be hundreds of ranges, and the ORM takes longer over each than the database does.
        entries = db.rows(Job).values_list("changed_at", "id", selected(test))
        self.select, self.params = entries.query.get_compiler(entries.db).as_sql()
        self.since = {"changed_at >=": to_micros(since)} if since else {}
        self.until = Position(to_micros(until) + 1, 0) if until else None

    def scan(self, ranges: Sequence[IndexRange], after: Position | None, expected: int) -> Iterator[Entry]:
        """Merge the ranges, of whose entries about ``expected`` will be taken."""
        if self.until is not None:  # As a position, since SQLite could seek by the looser of two upper bounds.
            after = min(after or self.until, self.until)
        share = min(expected, expected // max(len(ranges), 1) + 20)
        return heapq.merge(*(self._scan_one(index_range, after, share) for index_range in ranges), reverse=True)

    def _scan_one(self, index_range: IndexRange, after: Position | None, share: int) -> Iterator[Entry]:
        first = [_FIRST_CHUNK, share - _FIRST_CHUNK] if share > 3 * _FIRST_CHUNK else []
        for chunk in chain(first, repeat(share)):
            if after is None:
                found = self._fetch(index_range, {}, chunk)
            else:
                # Two ranges rather than one OR: a bulk enqueue gives very many jobs the same instant.
                found = self._fetch(index_range, {"changed_at =": after.changed_at, "id <": after.id}, chunk)
                found += self._fetch(index_range, {"changed_at <": after.changed_at}, chunk - len(found))
            yield from found
            if len(found) < chunk:
                return
            after = found[-1].position

    def _fetch(self, index_range: IndexRange, within: dict[str, int], most: int) -> list[Entry]:
        equal = {f"{column} =": value for column, value in index_range.items()}
        conditions = equal | within | self.since
        where = " AND ".join(f"{condition} %s" for condition in conditions)
        if "tenant" in index_range:
            where += " AND tenant > ''"  # the condition of its index, which SQLite needs to see
        sql = f"{self.select} WHERE {where} ORDER BY changed_at DESC, id DESC LIMIT {most}"
        return list(map(Entry._make, db.vendor().fetch(sql, [*self.params, *conditions.values()])))
