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
        """The group's causes that have jobs, under each kind of message."""
        # The causes without a job help to tell which words of a message vary.
        all_causes = [*self.stored, *(each.cause for each in self.struck)]
        kinds = messages.kinds(cause.message for cause in all_causes)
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
        return _find_group(reference)
    found = list(db.rows(Cause).filter(pk__in=reference.split("-")).order_by("pk"))
    if not found:
        return None
    [whole_group] = _stored([_GroupName.of(found[0])])
    kinds = messages.kinds(cause.message for cause in (*found, *whole_group))
    named = {kinds[cause.message] for cause in found}
    return Named(found, named.pop() if len(named) == 1 else messages.BLANK)


def _find_group(reference: str) -> Named | None:
    for row in db.rows(Cause).values_list(*_GroupName._fields).distinct():
        name = _GroupName(*row)
        if name.reference == reference:
            [whole_group] = _stored([name])
            return Named(whole_group, message=None)
    return None


def fingerprints(reference: str) -> list[str]:
    if not reference.startswith("g"):
        return sorted(set(reference.split("-")))
    named = find(reference)
    return [cause.pk for cause in named.causes] if named else []


def groups(state: State, most: int, among: Q | None = None, *, skip: int = 0, since: int = 0) -> list[CauseGroup]:
    """The groups that have jobs in this state, the largest first. ``among`` picks the causes of whole groups.

    ``since`` leaves out those whose latest job failed before that time, in microseconds.
    """
    by_group = _by_group(_count(state, among or Q()))
    drafts = []
    for key, struck in by_group:
        latest = _latest(struck)
        if latest.latest_at >= since:
            drafts.append(_Draft(key, struck, stored=(), message=latest.cause.message))
    shown = _largest_first(drafts)[skip : skip + most]
    stored = _stored([_GroupName.of(draft.struck[0].cause) for draft in shown])
    return _with_samples(state, [draft._replace(stored=each) for draft, each in zip(shown, stored, strict=True)])


def of_counted(state: State, sizes: Mapping[str, int], examples: Mapping[str, int], most: int) -> list[CauseGroup]:
    """The largest groups of some jobs that the caller has counted by fingerprint, with the id of one job for each."""
    by_group = _by_group(
        CauseCount(cause, counts.Size(sizes[cause.pk], capped=False), latest_at=0, latest_id=examples[cause.pk])
        for cause in db.rows(Cause).in_bulk(sizes).values()
    )
    drafts = []
    for key, struck in by_group:
        drafts.append(_Draft(key, struck, stored=[each.cause for each in struck], message=""))
    found = []
    for group in _with_samples(state, _largest_first(drafts)[:most]):
        kinds = list(group.kinds)
        message = kinds[0] if len(kinds) == 1 else messages.BLANK
        found.append(replace(group, message=message))
    return found


def tasks_with_new_group(since: datetime) -> set[str]:
    """The tasks that have failed since then with an exception, or in a place, that they had not before."""
    tasks = db.rows(Cause).filter(first_seen__gte=since).values("task")
    names = db.rows(Cause).filter(task__in=tasks).values_list(*_GroupName._fields)
    return {task for task, *_ in names.annotate(first=Min("first_seen")).filter(first__gte=since)}


def groups_with_jobs(state: State) -> set[str]:
    """The references of the groups that have jobs in this state."""
    one = db.rows(Job).filter(state=state, cause=OuterRef("pk")).values("id")[:1]
    with db.read():
        names = db.rows(Cause).alias(job=Subquery(one)).filter(job__isnull=False).values_list(*_GroupName._fields)
        return {_GroupName(*name).reference for name in names}


def named_group(state: State, reference: str) -> list[CauseGroup]:
    """The group that the reference names, if it has jobs in this state."""
    return groups(state, 1, Q(pk__in=fingerprints(reference)))


def by_message(found: Sequence[CauseGroup], most: int) -> dict[str, tuple[list[CauseGroup], int]]:
    """Under the key of each of these groups, which are of one state: its largest parts, and how many more it has."""
    drafts = {group.key: _largest_first(_by_kind(group)) for group in found}
    shown = [draft for each in drafts.values() for draft in each[:most]]
    parts = {part.key: part for part in _with_samples(found[0].state, shown)} if found else {}
    by_key = {}
    for key, of_group in drafts.items():
        largest = [parts[draft.key] for draft in of_group if draft.key in parts]
        by_key[key] = (largest, len(of_group[most:]))
    return by_key


class _Draft(NamedTuple):
    """A group without its sample, which is read only for the groups that will be shown."""

    key: str
    struck: Sequence[CauseCount]
    stored: Sequence[Cause]
    message: str


def _count(state: State, among: Q) -> list[CauseCount]:
    """The causes that match ``among`` and have jobs in this state."""
    latest = db.rows(Job).filter(state=state, cause=OuterRef("pk")).order_by("-changed_at", "-id")
    with db.read() as tx:
        found = db.rows(Cause).filter(among).annotate(latest=Subquery(latest.values("id")[:1]))
        found = found.annotate(earliest=Subquery(latest.reverse().values("id")[:1]))
        latest_ids = {}
        earliest_ids = {}
        for fingerprint, latest_id, earliest_id in found.values_list("pk", "latest", "earliest"):
            if latest_id:
                latest_ids[fingerprint] = latest_id
                earliest_ids[fingerprint] = earliest_id
        sizes = counts.by_cause(state, list(latest_ids))
        sql = f"SELECT id, changed_at FROM queueops_job WHERE id {tx.IN_IDS}"
        job_ids = {*latest_ids.values(), *earliest_ids.values()}
        changed_at = dict(tx.fetch(sql, [tx.ids(job_ids)])) if job_ids else {}
    counted = []
    for cause in db.rows(Cause).in_bulk(latest_ids).values():
        latest_id = latest_ids[cause.pk]
        if latest_id not in changed_at or not sizes[cause.pk].number:
            continue
        latest_at = changed_at[latest_id]
        earliest_at = changed_at.get(earliest_ids[cause.pk], latest_at)
        counted.append(
            CauseCount(cause, jobs=sizes[cause.pk], latest_at=latest_at, latest_id=latest_id, earliest_at=earliest_at)
        )
    return counted


def _by_group(counted: Iterable[CauseCount]) -> list[tuple[str, list[CauseCount]]]:
    """Each group's reference with its causes, in the order of the references."""
    found = defaultdict(list)
    for each in counted:
        found[_GroupName.of(each.cause).reference].append(each)
    return sorted(found.items())


def _by_kind(group: CauseGroup) -> list[_Draft]:
    drafts = []
    for kind, struck in group.kinds.items():
        reference = "-".join(sorted(each.cause.pk for each in struck))
        drafts.append(_Draft(reference, struck, stored=group.stored, message=kind))
    return sorted(drafts, key=lambda draft: draft.message)


def _largest_first(drafts: list[_Draft]) -> list[_Draft]:
    # Equals keep their order, which is fixed so that a refresh does not move them about under the pointer.
    return sorted(drafts, key=lambda draft: -sum(each.jobs.number for each in draft.struck))


def _with_samples(state: State, drafts: list[_Draft]) -> list[CauseGroup]:
    ids = [_latest(draft.struck).latest_id for draft in drafts]
    samples = job_rows.for_lists().in_bulk(ids)
    notes = job_rows.failure_notes(samples.values())
    return [
        CauseGroup(
            key=draft.key,
            state=state,
            struck=draft.struck,
            stored=draft.stored,
            message=draft.message,
            sample=samples[job_id],
            sample_note=notes.get(job_id, ""),
        )
        for draft, job_id in zip(drafts, ids, strict=True)
        if job_id in samples
    ]


def _latest(struck: Sequence[CauseCount]) -> CauseCount:
    return max(struck, key=lambda each: (each.latest_at, each.latest_id))


def _stored(wanted: list[_GroupName]) -> list[list[Cause]]:
    """All the causes of each of these groups."""
    tasks = {name.task for name in wanted}
    exceptions = {name.exception for name in wanted}
    places = {name.place for name in wanted}
    found = defaultdict(list)
    for cause in db.rows(Cause).filter(task__in=tasks, exception__in=exceptions, place__in=places):
        found[_GroupName.of(cause)].append(cause)
    return [found[name] for name in wanted]
