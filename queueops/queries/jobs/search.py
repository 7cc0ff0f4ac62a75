"""Find the jobs that match a filter, a bounded piece at a time."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice

from django.db.models import BooleanField, OuterRef, Q, QuerySet, Subquery
from django.db.models.expressions import RawSQL
from django.db.models.lookups import IsNull

from queueops.models import Event, Job, Key
from queueops.queries.figures import groups
from queueops.queries.jobs import aliases, causes, keyset
from queueops.queries.jobs.keyset import Entry, Position
from queueops.rules import patterns
from queueops.rules.states import State
from queueops.store import db
from queueops.store.jobs import keys

# For a filter that no index serves, one request reads this many jobs of each state, or more of each of fewer states.
WINDOW = 250
_BATCH = 500
_FEW_CAUSES = 40

# Where to go on in each state that has more. Each has its own place, so that the many completed jobs cannot keep a
# search from reaching the few dead ones.
Cursor = dict[State, Position | None]

# Given a pattern and a job's task, payload, meta and other texts: whether it matches anything that is not masked.
IsVisible = Callable[[re.Pattern[str], str, str, str | None, Iterable[str]], bool]


@dataclass(frozen=True)
class Found:
    ids: list[int]  # the latest change first
    rest: Cursor  # empty when there is nothing more
    stopped_early: int  # If a state has more jobs than were looked at, which may match: how many were. Otherwise 0.
    looked: int  # how many jobs were looked at on the way to ``rest``


@dataclass(frozen=True)
class Search:
    states: tuple[State, ...]
    is_visible: IsVisible
    q: str = ""  # the text to look for
    queue: str = ""
    task: str = ""
    worker: str = ""
    since: datetime | None = None
    until: datetime | None = None
    reason: str = ""
    cause: str = ""  # a reference, as ``causes`` describes it, or "any"
    tenant: str = ""

    def page(self, size: int, cursor: Cursor | None = None) -> Found:
        """Like ``find``, but a job that the text names by id or key leads the first page, and is on no other."""
        found = self.find(size, cursor)
        named = self.by_key()
        numbered = self.by_id()
        if numbered and numbered not in named:
            named += replace(self, q="").among([numbered])
        others = [job_id for job_id in found.ids if job_id not in named]
        return replace(found, ids=others if cursor else named + others)

    def find(self, size: int, cursor: Cursor | None = None) -> Found:
        """Up to ``size`` matches. There may be fewer although more jobs match, since only so many are looked at."""
        test = self._test()
        cursor = dict.fromkeys(self.states) if cursor is None else cursor
        states = [state for state in self.states if state in cursor]
        reach = size + 1  # how many jobs of each state may be looked at
        if test or self.q:
            reach = WINDOW * len(State) // max(len(states), 1)
        scanner = keyset.Scanner(test, self.since, self.until)
        read: dict[State, list[Entry]] = defaultdict(list)

        def walk(state: State, ranges: list[keyset.IndexRange]) -> Iterator[Entry]:
            for entry in islice(scanner.scan(ranges, cursor[state], reach), reach):
                read[state].append(entry)
                yield entry

        with db.read():
            walks = [walk(state, ranges) for state, ranges in self._ranges(states).items()]
            entries = heapq.merge(*walks, reverse=True)
            hits = list(islice(self._hits(entries, size + 1), size + 1))
        # If there are more hits than fit, what was read beyond the last one that does is read again for the next page.
        edge = hits[size - 1] if len(hits) > size else Position(0, 0)
        rest: Cursor = {}
        stopped_early = 0
        for state, seen in read.items():
            if seen[-1].position < edge:
                rest[state] = min(edge, cursor[state] or edge)
            elif len(seen) == reach:
                rest[state] = seen[-1].position
                stopped_early = reach
        looked = sum(1 for entry in chain.from_iterable(read.values()) if entry.position >= edge)
        ids = [position.id for position in hits[:size]]
        return Found(ids=ids, rest=rest, stopped_early=stopped_early, looked=looked)

    def count(self, before: datetime) -> int:
        """How many jobs match. The count is exact, and so not bounded: it is only asked for ahead of a bulk action."""
        jobs = db.rows(Job).filter(self._within() & self._test(), changed_at__lt=before)
        with db.read():
            ranges = chain.from_iterable(self._ranges(self.states).values())
            matching = [jobs.filter(**index_range) for index_range in ranges]
            if not self.q:
                return sum(each.count() for each in matching)
            holding = (each.filter(self._holds_text()).values_list("id", flat=True) for each in matching)
            ids = list(chain.from_iterable(holding))
        return sum(1 for _ in self._visibly_matching(ids, _BATCH))

    def among(self, ids: Sequence[int]) -> list[int]:
        """The ids among these whose jobs match, the latest change first."""
        if not ids:
            return []
        # The filters are applied here, since a database that is given them may prefer their index to the ids.
        columns = ("changed_at", "id", "state", "queue", "task", "cause", "tenant")
        jobs = db.rows(Job).filter(id__in=ids).annotate(passes=keyset.selected(self._within() & self._test()))
        stored = set(causes.fingerprints(self.cause)) if self._one_cause else None
        passing = []
        for job in sorted(jobs.values_list(*columns, "passes", named=True), reverse=True):
            has_cause = stored is None or job.cause in stored
            has_names = self.queue in ("", job.queue) and self.task in ("", job.task)
            has_tenant = self.tenant in ("", job.tenant)
            if job.passes and job.state in self.states and has_cause and has_names and has_tenant:
                passing.append(job.id)
        return list(self._with_text(passing, _BATCH))

    def by_key(self) -> list[int]:
        """The job whose whole key the text is, however old, if it matches."""
        keyed = db.rows(Key).filter(digest=keys.digest_of(self.q), finished_as=None)
        return self.among(list(keyed.values_list("job_id", flat=True))) if self.q else []

    def by_id(self) -> int | None:
        """The job whose id or alias the text is, whatever the filters. That does not make it a match."""
        number = re.fullmatch(r"(?:#|\S+ #)?([0-9]{1,18})", self.q)
        if not number:
            return aliases.latest_job(self.q) if self.q else None
        return db.rows(Job).filter(id=int(number[1])).values_list("id", flat=True).first()

    def _within(self) -> Q:
        bounds = {"changed_at__gte": self.since, "changed_at__lte": self.until}
        return Q(**{lookup: moment for lookup, moment in bounds.items() if moment})

    def _ranges(self, states: Sequence[State]) -> dict[State, list[keyset.IndexRange]]:
        if self._one_cause:
            stored = causes.fingerprints(self.cause)
            return {state: [{"state": state.value, "cause": each} for each in stored] for state in states}
        if self.tenant:
            return {state: [{"state": state.value, "tenant": self.tenant}] for state in states}
        if not (self.queue or self.task):
            return {state: self._of_few_causes(state) or [{"state": state.value}] for state in states}
        ranges = defaultdict(list)
        for group in groups.find(states, self.task):
            if self.queue in ("", group.queue):
                ranges[group.state].append({"state": group.state.value, "queue": group.queue, "task": group.task})
        return ranges

    def _of_few_causes(self, state: State) -> list[keyset.IndexRange]:
        """A range for each cause, if any cause is wanted and the state has only a few failing jobs.

        A few retrying jobs are then reached by their causes, and not by stepping over all that are merely scheduled.
        """
        if self.cause != "any":
            return []
        tx = db.vendor()
        failing = f"SELECT cause FROM {tx.jobs('failing')} WHERE state = '{state}' AND cause IS NOT NULL"
        rows = tx.fetch(f"{failing} ORDER BY cause LIMIT {_BATCH}")
        stored = {cause for (cause,) in rows} or {""}  # Where there is none, an empty range says so.
        is_few = len(rows) < _BATCH and len(stored) <= _FEW_CAUSES
        return [{"state": state.value, "cause": each} for each in stored] if is_few else []

    def _test(self) -> Q:
        """The filters that no index range covers, and that are checked row by row. The text is checked apart."""
        equal = {"reason": self.reason}
        if self._one_cause or self.tenant:
            equal |= {"queue": self.queue, "task": self.task}
        if self._one_cause:
            equal["tenant"] = self.tenant
        test = Q(**{name: value for name, value in equal.items() if value})
        if self.cause == "any":
            test &= Q(cause__isnull=False)
        if self.worker:
            test &= Q(worker=self.worker) | Q(worker__startswith=f"{self.worker}:")
        return test

    def _holds_text(self) -> Q:
        """True of every job that holds the text, even if only where it is masked."""
        text = patterns.in_text(self.q)
        own = Q(task__regex=text) | Q(key__regex=text) | (~Q(error="") & Q(error__regex=text))
        # The traceback of the latest change is the job's own error, and is not read twice.
        said = Q(note__regex=text) | Q(at__lt=OuterRef("changed_at"), detail__regex=text)
        # Not EXISTS, which PostgreSQL may answer by reading every event once.
        failure = Subquery(_failures().filter(said, job_id=OuterRef("id")).values("id")[:1])
        failed = Q(started_at__isnull=False) & Q(IsNull(failure, False))
        stored = patterns.in_stored_json(self.q)
        return Q(payload__regex=stored) | Q(meta_json__isnull=False, meta_json__regex=stored) | own | failed

    def _hits(self, entries: Iterable[Entry], wanted: int) -> Iterator[Position]:
        """The positions of the entries that match.

        Masked matches are dropped before paging, or a link to a next page would give away that there are some.
        """
        passing = (entry for entry in entries if entry.passes)
        batch = 4 * wanted
        while positions := {entry.id: entry.position for entry in islice(passing, batch)}:
            for job_id in self._with_text(list(positions), wanted):
                yield positions[job_id]
            batch *= 16

    def _with_text(self, ids: list[int], batch: int) -> Iterator[int]:
        """The ids whose jobs hold the text. The database rules out nearly all, and the few that are left are read."""
        if not (self.q and ids):
            yield from ids
            return
        tx = db.vendor()  # The ORM would take longer over a list of thousands than the database does.
        these = RawSQL(f"queueops_job.id {tx.IN_IDS}", [tx.ids(ids)], BooleanField())
        holding = set(db.rows(Job).filter(these, self._holds_text()).values_list("id", flat=True))
        yield from self._visibly_matching([job_id for job_id in ids if job_id in holding], batch)

    def _visibly_matching(self, ids: list[int], batch: int) -> Iterator[int]:
        """Drop jobs that match only inside a masked field, or a search could spell a secret out letter by letter."""
        pattern = patterns.exactly(self.q)
        start = 0
        while some := ids[start : start + batch]:
            said: dict[int, list[str]] = defaultdict(list)
            for job_id, *texts in _failures().filter(job_id__in=some).values_list("job_id", "note", "detail"):
                said[job_id] += texts
            jobs = db.rows(Job).filter(id__in=some).values_list("id", "task", "payload", "meta_json", "key", "error")
            visible = {
                job_id
                for job_id, task, payload, meta, key, error in jobs.iterator(50)
                if self.is_visible(pattern, task, payload, meta, [key or "", error, *said[job_id]])
            }
            yield from (job_id for job_id in some if job_id in visible)
            start += batch
            batch = _BATCH

    @property
    def _one_cause(self) -> bool:
        return self.cause not in ("", "any")


def _failures() -> QuerySet[Event]:
    """The events of failures. They keep the error, which a job's row forgets when it is requeued or completes."""
    return db.rows(Event).exclude(reason="").order_by()
