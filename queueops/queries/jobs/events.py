"""A job's events. A unique job can have any number of merged enqueues, so each run of those is folded into one."""

from dataclasses import dataclass
from itertools import pairwise

from django.db.models import Count, F, Max, Min, Q, QuerySet

from queueops.models import Event
from queueops.rules.states import Kind
from queueops.store import db


@dataclass(frozen=True)
class History:
    events: list[Event]  # The oldest comes first. A run of merges is there as its last event.
    merges: dict[int, int]  # how many enqueues each such event stands for, by its id
    earlier: int | None  # what to give as `before` for the events before these, if there are any


def read(job_id: int, most: int | None = None, before: int | None = None) -> History:
    """The latest ``most`` events, and the merges among and after them."""
    # `+ 0` keeps a planner with poor statistics from walking the whole primary key instead of the job's events.
    own = db.rows(Event).filter(job_id=job_id).alias(number=F("id") + 0)
    if before:
        own = own.filter(number__lt=before)
    others = own.exclude(kind=Kind.MERGED).order_by("-number")
    found: list[Event] = list(others if most is None else others[: most + 1])
    events = list(reversed(found[:most]))
    earlier = events[0].id if len(found) > len(events) else None
    merges = _runs(own.filter(kind=Kind.MERGED, number__gt=earlier or 0), [event.id for event in events])
    if merges:
        events = sorted([*events, *db.rows(Event).filter(id__in=merges)], key=lambda event: event.id)
    return History(events, merges, earlier)


def _runs(merged: QuerySet[Event], others: list[int]) -> dict[int, int]:
    """The length of each run of merges, by the id of its last event. The ``others`` are ids that end a run."""
    whole = merged.aggregate(count=Count("id"), first=Min(F("id") + 0), last=Max(F("id") + 0))
    if not whole["count"]:
        return {}
    breaks = [other for other in others if whole["first"] < other < whole["last"]]
    if not breaks:
        return {whole["last"]: whole["count"]}
    runs = (
        merged.filter(Q(number__gt=after, number__lt=before)).aggregate(count=Count("id"), last=Max(F("id") + 0))
        for after, before in pairwise([0, *breaks, whole["last"] + 1])
    )
    return {run["last"]: run["count"] for run in runs if run["count"]}


def has_merges(job_id: int) -> bool:
    """Whether an enqueue has been merged into the job.

    Asked in the transaction of an enqueue, this says whether that enqueue was merged: no other can be meanwhile.
    """
    return db.rows(Event).filter(job_id=job_id, kind=Kind.MERGED).exists()
