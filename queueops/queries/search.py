"""Find the jobs that match a filter, a bounded piece at a time."""

import hashlib
import heapq
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from django import forms
from django.db.models import Q

from queueops.display import masking
from queueops.models import Job, Key
from queueops.queries import counts as census
from queueops.queries import keyset
from queueops.queries.keyset import Position
from queueops.rules.states import Reason, State
from queueops.store import db

# For a filter that no index serves, one request reads this many jobs of each state, or more of each of fewer states.
WINDOW = 1_000

# Where to go on in each state that has more. Each has its own place, so that the many completed jobs cannot keep a
# search from reaching the few dead ones.
Cursor = dict[State, Position | None]


class MomentField(forms.DateTimeField):
    default_error_messages = {"invalid": "Enter a time such as 2030-01-31 03:00, or an age such as 15m, 2h or 7d."}

    def to_python(self, value: Any) -> Any:
        if age := re.fullmatch(r"\s*(\d{1,4}) ?([smhd])\s*", value or ""):
            seconds = int(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[age[2]]
            return db.now() - timedelta(seconds=seconds)
        return super().to_python(value)


class CursorField(forms.Field):
    def to_python(self, value: Any) -> Cursor | None:
        if not value:
            return None
        places = [re.fullmatch(rf"({'|'.join(State)})\.(\d{{1,18}})\.(\d{{1,18}})", part) for part in value.split("-")]
        if not all(places):
            raise forms.ValidationError("This link is damaged; go back to the newest jobs.")
        return {State(place[1]): Position(int(place[2]), int(place[3])) for place in places if place}


def cursor_text(cursor: Cursor) -> str:
    return "-".join(f"{state}.{place.changed_at}.{place.id}" for state, place in cursor.items() if place)


class Filter(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    state = forms.ChoiceField(required=False, choices=[(state, state) for state in State])
    queue = forms.CharField(required=False, max_length=100, strip=False)
    task = forms.CharField(required=False, max_length=255, strip=False)
    worker = forms.CharField(required=False, max_length=100)
    since = MomentField(label="From", required=False)
    until = MomentField(label="To", required=False)
    reason = forms.ChoiceField(required=False, choices=[(reason, reason) for reason in Reason])
    cause = forms.RegexField(r"^([0-9a-f]{16}|any)\Z", required=False)
    after = CursorField(label="Page", required=False)


@dataclass(frozen=True)
class Found:
    ids: list[int]  # the latest change first
    rest: Cursor  # empty when there is nothing more
    stopped_early: int  # after how many jobs of a state, if the others were not looked at and may match; else 0


@dataclass(frozen=True)
class Search:
    states: tuple[State, ...]
    q: str = ""
    queue: str = ""
    task: str = ""
    worker: str = ""
    since: datetime | None = None
    until: datetime | None = None
    reason: str = ""
    cause: str = ""

    @classmethod
    def of(cls, values: dict[str, Any], among: tuple[State, ...] = tuple(State)) -> "Search":
        """From the values of a ``Filter``."""
        states = tuple(state for state in among if values["state"] in ("", state))
        return cls(states, **{name: values[name] for name in Filter.base_fields if name not in ("state", "after")})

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
        hits = {state: [entry[:2] for entry in entries if entry[2]] for state, entries in read.items()}
        taken = [Position(*hit) for hit in islice(heapq.merge(*hits.values(), reverse=True), size)]
        rest: Cursor = {}
        stopped_early = 0
        for state, entries in read.items():
            if hits[state] and hits[state][-1] < taken[-1]:
                rest[state] = min(taken[-1], cursor[state] or taken[-1])
            elif len(entries) == reach:
                rest[state], stopped_early = Position(*entries[-1][:2]), reach
        return Found(self._plainly_matching([position.id for position in taken]), rest, stopped_early)

    def count(self, before: datetime) -> int:
        """Exact, and so not bounded: it is only asked for ahead of a bulk action."""
        bounds = {"changed_at__gte": self.since, "changed_at__lte": self.until, "changed_at__lt": before}
        jobs = db.rows(Job).filter(self._test(), **{lookup: moment for lookup, moment in bounds.items() if moment})
        with db.read():
            matching = [
                jobs.filter(**index_range) for ranges in self._ranges(self.states).values() for index_range in ranges
            ]
            if not self.q:
                return sum(index_range.count() for index_range in matching)
            ids = [job_id for index_range in matching for job_id in index_range.values_list("id", flat=True)]
        return sum(len(self._plainly_matching(ids[start : start + 500])) for start in range(0, len(ids), 500))

    def exact(self) -> list[int]:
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
        for state, queue, task in census.names(states):
            if self.queue in ("", queue) and self.task in ("", task):
                ranges[state].append({"state": state.value, "queue": queue, "task": task})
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
            test &= words | Q(payload__icontains=self._as_json()) | Q(id__in=self._as_id())
        return test

    def _plainly_matching(self, ids: list[int]) -> list[int]:
        """Drop jobs that match only inside a masked field, or a search could spell a secret out letter by letter."""
        if not self.q:
            return ids
        plain = set(self._as_id())
        for job in db.rows(Job).filter(id__in=ids).only("task", "key", "payload", "error").iterator(50):
            payload = masking.load(job.payload)
            texts = "\n".join((job.task, job.key or "", masking.scrub(job.error, payload)))
            masked = json.dumps(masking.mask(payload), separators=(",", ":"))
            if self.q.casefold() in texts.casefold() or self._as_json().lower() in masked.lower():
                plain.add(job.id)
        return [job_id for job_id in ids if job_id in plain]

    @property
    def _one_cause(self) -> bool:
        return self.cause not in ("", "any")

    def _as_id(self) -> list[int]:
        return [int(self.q.lstrip("#"))] if re.fullmatch(r"#?[0-9]{1,18}", self.q) else []

    def _as_json(self) -> str:
        return json.dumps(self.q)[1:-1]
