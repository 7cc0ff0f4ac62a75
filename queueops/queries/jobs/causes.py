"""Dead letters and retrying jobs, grouped by what went wrong: by task, exception and place, and then by message.

A link names jobs by a *reference*: the fingerprints of stored causes, joined by "-", or "g" and a digest for a whole
group. So a link to one kind of message means the same jobs, however the messages are sorted into kinds later.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from django.db.models import Min, OuterRef, Q, Subquery

from queueops.models import Cause, Job
from queueops.queries.figures import counts
from queueops.queries.jobs import job_rows
from queueops.rules.failures import messages
from queueops.rules.failures.causes import Signature
from queueops.rules.states import State
from queueops.store import db

MOST_MESSAGES = 200  # of one group, on its own page


class CauseCount(NamedTuple):
    """A stored cause, with the jobs that it has in some state."""

    cause: Cause
    jobs: counts.Size
    latest_at: int  # microseconds
    latest_id: int
    earliest_at: int = 0  # when the job that has been in that state longest entered it


class _GroupName(NamedTuple):
    """What the causes of one group have in common."""

    task: str
    exception: str
    place: str

    @classmethod
    def of(cls, cause: Cause) -> "_GroupName":
        return cls(cause.task, cause.exception, cause.place)

    @property
    def reference(self) -> str:
        return f"g{Signature(self.exception, self.place).fingerprint(self.task)}"


@dataclass(frozen=True)
class CauseGroup:
    """The jobs in one state that failed alike: in one group, or in one group and with one kind of message."""

    key: str  # its reference
    state: State
    struck: Sequence[CauseCount]  # the causes that have jobs in this state
    stored: Sequence[Cause]  # all of the group, also those that have no job now
    message: str
    sample: Job  # the latest
    sample_note: str  # how the sample failed, in one line

    @property
    def cause(self) -> Cause:
        return _latest(self.struck).cause

    @property
    def count(self) -> int:
        return sum(each.jobs.number for each in self.struck)

    @property
    def capped(self) -> bool:
        return any(each.jobs.capped for each in self.struck)

    @property
    def kinds(self) -> dict[str, list[CauseCount]]:
        """Its causes, under each kind of message. Those without a job help to tell which words of a message vary."""
        kinds = messages.kinds(cause.message for cause in (*self.stored, *(each.cause for each in self.struck)))
        found = defaultdict(list)
        for each in self.struck:
            found[kinds[each.cause.message]].append(each)
        return dict(found)

    @property
    def first_seen(self) -> datetime:
        first: datetime = min(cause.first_seen for cause in self.stored)
        return first


@dataclass(frozen=True)
class Named:
    """What a reference stands for."""

    causes: Sequence[Cause]
    message: str | None  # None: any

    def __str__(self) -> str:
        if self.message is None:
            return f"{self.causes[0]}, with any message"
        return f"{self.causes[0]}: {self.message}" if self.message else str(self.causes[0])


def find(reference: str) -> Named | None:
    if reference.startswith("g"):
        names = map(_GroupName._make, db.rows(Cause).values_list(*_GroupName._fields).distinct())
        wanted = next((name for name in names if name.reference == reference), None)
        return Named(_stored([wanted])[0], None) if wanted else None
    found = list(db.rows(Cause).filter(pk__in=reference.split("-")).order_by("pk"))
    if not found:
        return None
    kinds = messages.kinds(cause.message for cause in (*found, *_stored([_GroupName.of(found[0])])[0]))
    named = {kinds[cause.message] for cause in found}
    return Named(found, named.pop() if len(named) == 1 else messages.BLANK)


def fingerprints(reference: str) -> list[str]:
    if not reference.startswith("g"):
        return sorted(set(reference.split("-")))
    return [cause.pk for cause in named.causes] if (named := find(reference)) else []


def groups(state: State, most: int, among: Q | None = None, *, skip: int = 0, since: int = 0) -> list[CauseGroup]:
    """The groups that have jobs in this state, the largest first. ``among`` picks the causes of whole groups.

    ``since`` leaves out those whose latest job failed before that time, in microseconds.
    """
    by_group = _by_group(_count(state, among or Q()))
    drafts = [_Draft(key, each, (), _latest(each).cause.message) for key, each in by_group]
    shown = _largest_first([draft for draft in drafts if _latest(draft.struck).latest_at >= since])[skip : skip + most]
    stored = _stored([_GroupName.of(draft.struck[0].cause) for draft in shown])
    return _with_samples(state, [draft._replace(stored=each) for draft, each in zip(shown, stored, strict=True)])


def of_counted(state: State, sizes: Mapping[str, int], examples: Mapping[str, int], most: int) -> list[CauseGroup]:
    """The largest groups of some jobs that the caller has counted by fingerprint, with the id of one job for each."""
    by_group = _by_group(
        CauseCount(cause, counts.Size(sizes[cause.pk], capped=False), 0, examples[cause.pk])
        for cause in db.rows(Cause).in_bulk(sizes).values()
    )
    drafts = [_Draft(key, each, [one.cause for one in each], "") for key, each in by_group]
    found = _with_samples(state, _largest_first(drafts)[:most])
    kinds = (list(group.kinds) for group in found)
    return [
        replace(group, message=each[0] if len(each) == 1 else messages.BLANK)
        for group, each in zip(found, kinds, strict=True)
    ]


def tasks_with_new_group(since: datetime) -> set[str]:
    """Those that have failed since then with an exception, or in a place, that they had not before."""
    tasks = db.rows(Cause).filter(first_seen__gte=since).values("task")
    names = db.rows(Cause).filter(task__in=tasks).values_list(*_GroupName._fields)
    return {task for task, *_ in names.annotate(first=Min("first_seen")).filter(first__gte=since)}


def groups_with_jobs(state: State) -> set[str]:
    """Their references."""
    one = db.rows(Job).filter(state=state, cause=OuterRef("pk")).values("id")[:1]
    with db.read():
        names = db.rows(Cause).alias(job=Subquery(one)).filter(job__isnull=False).values_list(*_GroupName._fields)
        return {_GroupName(*name).reference for name in names}


def named_group(state: State, reference: str) -> list[CauseGroup]:
    """The one that is named, if it has jobs in this state."""
    return groups(state, 1, Q(pk__in=fingerprints(reference)))


def by_message(found: Sequence[CauseGroup], most: int) -> dict[str, tuple[list[CauseGroup], int]]:
    """Under the key of each of these groups, which are of one state: its largest parts, and how many more it has."""
    drafts = {group.key: _largest_first(_by_kind(group)) for group in found}
    shown = [draft for each in drafts.values() for draft in each[:most]]
    parts = {part.key: part for part in _with_samples(found[0].state, shown)} if found else {}
    return {
        key: ([parts[draft.key] for draft in each if draft.key in parts], len(each[most:]))
        for key, each in drafts.items()
    }


class _Draft(NamedTuple):
    """A group without its sample, which is read only for the groups that will be shown."""

    key: str
    struck: Sequence[CauseCount]
    stored: Sequence[Cause]
    message: str


def _count(state: State, among: Q) -> list[CauseCount]:
    """Those of these causes that have jobs in this state."""
    latest = db.rows(Job).filter(state=state, cause=OuterRef("pk")).order_by("-changed_at", "-id")
    with db.read() as tx:
        found = db.rows(Cause).filter(among).annotate(latest=Subquery(latest.values("id")[:1]))
        found = found.annotate(earliest=Subquery(latest.reverse().values("id")[:1]))
        ends = [row for row in found.values_list("pk", "latest", "earliest") if row[1]]
        latest_ids = {fingerprint: job_id for fingerprint, job_id, _ in ends}
        earliest_ids = {fingerprint: job_id for fingerprint, _, job_id in ends}
        sizes = counts.by_cause(state, list(latest_ids))
        sql = f"SELECT id, changed_at FROM queueops_job WHERE id {tx.IN_IDS}"
        times = dict(tx.fetch(sql, [tx.ids({*latest_ids.values(), *earliest_ids.values()})])) if latest_ids else {}
    return [
        CauseCount(cause, sizes[cause.pk], times[job_id], job_id, times.get(earliest_ids[cause.pk], times[job_id]))
        for cause in db.rows(Cause).in_bulk(latest_ids).values()
        if (job_id := latest_ids[cause.pk]) in times and sizes[cause.pk].number
    ]


def _by_group(counted: Iterable[CauseCount]) -> list[tuple[str, list[CauseCount]]]:
    """Each group's reference with its causes, in the order of the references."""
    found = defaultdict(list)
    for each in counted:
        found[_GroupName.of(each.cause).reference].append(each)
    return sorted(found.items())


def _by_kind(group: CauseGroup) -> list[_Draft]:
    drafts = [
        _Draft("-".join(sorted(each.cause.pk for each in struck)), struck, group.stored, kind)
        for kind, struck in group.kinds.items()
    ]
    return sorted(drafts, key=lambda draft: draft.message)


def _largest_first(drafts: list[_Draft]) -> list[_Draft]:
    # Equals keep their order, which is fixed so that a refresh does not move them about under the pointer.
    return sorted(drafts, key=lambda draft: -sum(each.jobs.number for each in draft.struck))


def _with_samples(state: State, drafts: list[_Draft]) -> list[CauseGroup]:
    ids = [_latest(draft.struck).latest_id for draft in drafts]
    samples = job_rows.for_lists().in_bulk(ids)
    notes = job_rows.failure_notes(samples.values())
    return [
        CauseGroup(draft.key, state, draft.struck, draft.stored, draft.message, samples[job_id], notes.get(job_id, ""))
        for draft, job_id in zip(drafts, ids, strict=True)
        if job_id in samples
    ]


def _latest(struck: Sequence[CauseCount]) -> CauseCount:
    return max(struck, key=lambda each: (each.latest_at, each.latest_id))


def _stored(wanted: list[_GroupName]) -> list[list[Cause]]:
    """All the causes of each of these groups."""
    tasks, exceptions, places = ({name[n] for name in wanted} for n in range(3))
    found = defaultdict(list)
    for cause in db.rows(Cause).filter(task__in=tasks, exception__in=exceptions, place__in=places):
        found[_GroupName.of(cause)].append(cause)
    return [found[name] for name in wanted]
