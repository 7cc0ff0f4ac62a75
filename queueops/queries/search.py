"""Find the jobs that match a filter, a bounded piece at a time."""

import hashlib
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from django.db.models import Q

from queueops.models import Job, Key
from queueops.queries import groups, keyset
from queueops.queries.keyset import Position
from queueops.rules.states import State
from queueops.store import db

# For a filter that no index serves, one request reads this many jobs of each state, or more of each of fewer states.
WINDOW = 1_000

# Where to go on in each state that has more. Each has its own place, so that the many completed jobs cannot keep a
# search from reaching the few dead ones.
Cursor = dict[State, Position | None]


@dataclass(frozen=True)
class Found:
    ids: list[int]  # the latest change first
    rest: Cursor  # empty when there is nothing more
    stopped_early: int  # after how many jobs of a state, if the others were not looked at and may match; else 0


@dataclass(frozen=True)
class Search:
    states: tuple[State, ...]
    is_visible: Callable[[str, Job], bool]  # whether a reader is shown this text of this job, or it is masked
    q: str = ""
    queue: str = ""
    task: str = ""
    worker: str = ""
    since: datetime | None = None
    until: datetime | None = None
    reason: str = ""
    cause: str = ""

    def page(self, size: int, cursor: Cursor | None = None) -> Found:
        """Like ``find``, but the jobs that the text names by id or key lead the first page, and are on no other."""
        found, named = self.find(size, cursor), self._named()
        return replace(found, ids=([] if cursor else named) + [job_id for job_id in found.ids if job_id not in named])

    def find(self, size: int, cursor: Cursor | None = None) -> Found:
        test = self._test()
        cursor = dict.fromkeys(self.states) if cursor is None else cursor
        states = [state for state in self.states if state in cursor]
        reach = WINDOW * len(State) // max(len(states), 1) if test else size + 1
        scanner = keyset.Scanner(test, self.since, self.until)
        with db.read():
            read = {
                state: list(islice(scanner.scan(ranges, cursor[state], reach), reach))
                for state, ranges in self._ranges(states).items()
            }
        hits = {state: list(islice(self._hits(entries, size + 1), size + 1)) for state, entries in read.items()}
        taken = list(islice(heapq.merge(*hits.values(), reverse=True), size))
        rest: Cursor = {}
        stopped_early = 0
        for state, entries in read.items():
            if hits[state] and hits[state][-1] < taken[-1]:
                rest[state] = min(taken[-1], cursor[state] or taken[-1])
            elif len(entries) == reach:
                rest[state], stopped_early = entries[-1].position, reach
        return Found([position.id for position in taken], rest, stopped_early)

    def count(self, before: datetime) -> int:
        """Exact, and so not bounded: it is only asked for ahead of a bulk action."""
        bounds = {"changed_at__gte": self.since, "changed_at__lte": self.until, "changed_at__lt": before}
        jobs = db.rows(Job).filter(self._test(), **{lookup: moment for lookup, moment in bounds.items() if moment})
        with db.read():
            matching = [jobs.filter(**each) for ranges in self._ranges(self.states).values() for each in ranges]
            if not self.q:
                return sum(each.count() for each in matching)
            ids = [job_id for each in matching for job_id in each.values_list("id", flat=True)]
        return sum(len(self._visibly_matching(ids[start : start + 500])) for start in range(0, len(ids), 500))

    def _named(self) -> list[int]:
        """The jobs that the text names by id or by key, however old they are."""
        if not self.q:
            return []
        keyed = db.rows(Key).filter(digest=hashlib.sha256(self.q.encode()).hexdigest())
        ids = [*keyed.values_list("job_id", flat=True), *self._as_id()]
        return list(db.rows(Job).filter(id__in=ids).values_list("id", flat=True))

    def _ranges(self, states: Sequence[State]) -> dict[State, list[keyset.IndexRange]]:
        if self._one_cause:
            return {state: [{"state": state.value, "cause": self.cause}] for state in states}
        if not (self.queue or self.task):
            return {state: [{"state": state.value}] for state in states}
        ranges = defaultdict(list)
        for group in groups.find(states):
            if self.queue in ("", group.queue) and self.task in ("", group.task):
                ranges[group.state].append({"state": group.state.value, "queue": group.queue, "task": group.task})
        return ranges

    def _test(self) -> Q:
        """What the ranges leave to be checked row by row."""
        equal = {"reason": self.reason} | ({"queue": self.queue, "task": self.task} if self._one_cause else {})
        test = Q(**{name: value for name, value in equal.items() if value})
        if self.cause == "any":
            test &= Q(cause__isnull=False)
        if self.worker:
            test &= Q(worker=self.worker) | Q(worker__startswith=f"{self.worker}:")
        if self.q:
            words = Q(error__icontains=self.q) | Q(key__icontains=self.q) | Q(task__icontains=self.q)
            test &= words | Q(payload__icontains=as_stored(self.q)) | Q(id__in=self._as_id())
        return test

    def _hits(self, entries: list[keyset.Entry], batch: int) -> Iterator[Position]:
        """Sifted before they are paged, or the links between pages would tell what the rows do not."""
        passing = {entry.id: entry.position for entry in entries if entry.passes}
        ids = list(passing)
        for start in range(0, len(ids), batch):
            yield from (passing[job_id] for job_id in self._visibly_matching(ids[start : start + batch]))

    def _visibly_matching(self, ids: list[int]) -> list[int]:
        """Drop jobs that match only inside a masked field, or a search could spell a secret out letter by letter."""
        if not self.q:
            return ids
        jobs = db.rows(Job).filter(id__in=ids).only("task", "key", "payload", "error").iterator(50)
        visible = {*self._as_id(), *(job.id for job in jobs if self.is_visible(self.q, job))}
        return [job_id for job_id in ids if job_id in visible]

    @property
    def _one_cause(self) -> bool:
        return self.cause not in ("", "any")

    def _as_id(self) -> list[int]:
        return [int(self.q.lstrip("#"))] if re.fullmatch(r"#?[0-9]{1,18}", self.q) else []


def as_stored(text: str) -> str:
    """As it is spelled inside a stored payload."""
    return json.dumps(text)[1:-1]
