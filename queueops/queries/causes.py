"""Dead letters and retrying jobs, grouped by what went wrong: by task, exception and place, and then by message.

A link names jobs by a *reference*: the fingerprints of stored causes, joined by "-", or "g" and a digest for a whole
group. So a link to one kind of message means the same jobs, however the messages are sorted into kinds later.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from django.db.models import Min, OuterRef, Q, Subquery

from queueops.models import Cause, Job
from queueops.queries import counts, jobs
from queueops.rules import messages
from queueops.rules.causes import Signature
from queueops.rules.states import State
from queueops.store import db

MOST_MESSAGES = 200  # of one group, on its own page


class Struck(NamedTuple):
    """A stored cause that has jobs in some state."""

    cause: Cause
    jobs: counts.Size
    latest_at: int  # microseconds
    latest_id: int


@dataclass(frozen=True)
class CauseGroup:
    """The jobs in one state that failed alike: in one group, or in one group and with one kind of message."""

    key: str  # its reference
    state: State
    struck: Sequence[Struck]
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
    def kinds(self) -> dict[str, list[Struck]]:
        """Under each kind of message. Causes without a job still show what varies."""
        sizes = {each.cause.message: each.jobs.number for each in self.struck}
        kinds, alike = messages.blanked({cause.message: 0 for cause in self.stored} | sizes), defaultdict(list)
        for each in self.struck:
            alike[kinds[each.cause.message]].append(each)
        found: dict[str, list[Struck]] = defaultdict(list)
        for struck in alike.values():
            found[messages.in_common(each.cause.message for each in struck)] += struck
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
        said = {None: ", with any message", "": ""}.get(self.message, f": {self.message}")
        return f"{self.causes[0]}{said}"


def find(reference: str) -> Named | None:
    if reference.startswith("g"):
        names = db.rows(Cause).values_list("task", "exception", "place").distinct()
        wanted = next((each for each in names if _group_key(*each) == reference), None)
        return Named(_stored([wanted])[0], None) if wanted else None
    found = list(db.rows(Cause).filter(pk__in=reference.split("-")).order_by("pk"))
    return Named(found, messages.in_common(cause.message for cause in found)) if found else None


def fingerprints(reference: str) -> list[str]:
    if not reference.startswith("g"):
        return sorted(set(reference.split("-")))
    return [cause.pk for cause in named.causes] if (named := find(reference)) else []


def groups(state: State, most: int, among: Q | None = None, *, skip: int = 0, since: int = 0) -> list[CauseGroup]:
    """The groups that have jobs in this state, the largest first. ``among`` picks the causes of whole groups.

    ``since`` leaves out those whose latest job failed before that time, in microseconds.
    """
    latest = db.rows(Job).filter(state=state, cause=OuterRef("pk")).order_by("-changed_at", "-id")
    causes = db.rows(Cause).filter(among or Q())
    with db.read() as tx:
        found = causes.annotate(latest=Subquery(latest.values("id")[:1])).values_list("pk", "latest")
        used = {fingerprint: job_id for fingerprint, job_id in found if job_id}
        sizes = counts.by_cause(state, list(used))
        sql = f"SELECT id, changed_at FROM queueops_job WHERE id {tx.IN_IDS}"
        times = dict(tx.fetch(sql, [tx.ids(used.values())])) if used else {}
    struck = defaultdict(list)
    for cause in db.rows(Cause).in_bulk(used).values():
        if (job_id := used[cause.pk]) in times and sizes[cause.pk].number:
            struck[_group_key(*_names(cause))].append(Struck(cause, sizes[cause.pk], times[job_id], job_id))
    drafts = [_Draft(key, each, (), _latest(each).cause.message) for key, each in sorted(struck.items())]
    shown = _largest_first([draft for draft in drafts if _latest(draft.struck).latest_at >= since])[skip : skip + most]
    stored = _stored([_names(draft.struck[0].cause) for draft in shown])
    return _with_samples(state, [draft._replace(stored=each) for draft, each in zip(shown, stored, strict=True)])


def of_counted(state: State, sizes: Mapping[str, int], examples: Mapping[str, int], most: int) -> list[CauseGroup]:
    """The largest groups of some jobs that the caller has counted by fingerprint, with the id of one job for each."""
    struck = defaultdict(list)
    for cause in db.rows(Cause).in_bulk(sizes).values():
        size = counts.Size(sizes[cause.pk], capped=False)
        struck[_group_key(*_names(cause))].append(Struck(cause, size, 0, examples[cause.pk]))
    drafts = [_Draft(key, each, [one.cause for one in each], "") for key, each in sorted(struck.items())]
    found = _with_samples(state, _largest_first(drafts)[:most])
    kinds = (list(group.kinds) for group in found)
    return [
        replace(group, message=each[0] if len(each) == 1 else messages.BLANK)
        for group, each in zip(found, kinds, strict=True)
    ]


def tasks_with_new_group(since: datetime) -> set[str]:
    """Those that have failed since then with an exception, or in a place, that they had not before."""
    tasks = db.rows(Cause).filter(first_seen__gte=since).values("task")
    names = db.rows(Cause).filter(task__in=tasks).values_list("task", "exception", "place")
    return {task for task, *_ in names.annotate(first=Min("first_seen")).filter(first__gte=since)}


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
    key: str
    struck: Sequence[Struck]
    stored: Sequence[Cause]
    message: str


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
    samples = db.rows(Job).defer("result_json").in_bulk(ids)
    notes = jobs.failure_notes(samples.values())
    return [
        CauseGroup(draft.key, state, draft.struck, draft.stored, draft.message, samples[job_id], notes.get(job_id, ""))
        for draft, job_id in zip(drafts, ids, strict=True)
        if job_id in samples
    ]


def _latest(struck: Sequence[Struck]) -> Struck:
    return max(struck, key=lambda each: (each.latest_at, each.latest_id))


def _group_key(task: str, exception: str, place: str) -> str:
    return f"g{Signature(exception, place).fingerprint(task)}"


def _names(cause: Cause) -> tuple[str, str, str]:
    return cause.task, cause.exception, cause.place


def _stored(wanted: list[tuple[str, str, str]]) -> list[list[Cause]]:
    """The causes of each of these tasks, exceptions and places."""
    tasks, exceptions, places = ({names[n] for names in wanted} for n in range(3))
    found = defaultdict(list)
    for cause in db.rows(Cause).filter(task__in=tasks, exception__in=exceptions, place__in=places):
        found[_names(cause)].append(cause)
    return [found[names] for names in wanted]
