"""A job's events, sorted into its attempts. The events of one attempt share its token."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import OuterRef, Subquery

from queueops.models import Event, Log
from queueops.queries.clock import seconds_between
from queueops.rules.states import Kind
from queueops.store import db


@dataclass(frozen=True)
class Attempt:
    start: Event
    ending: Event | None
    late_outcomes: list[Event]
    log: str

    @property
    def seconds(self) -> float | None:
        return seconds_between(self.start.at, self.ending.at) if self.ending else None


@dataclass(frozen=True)
class Numbering:
    """A requeue sets a job's count of attempts back to zero, but its history goes on counting."""

    requeues: dict[int, int]  # by the id of each requeue's event, how many attempts came before it in all

    @property
    def earlier(self) -> int:
        """How many attempts came before the last requeue."""
        return max(self.requeues.values(), default=0)

    def of(self, event: Event) -> int:
        """The number, in the job's whole history, of the attempt that this event starts."""
        before = max((count for requeue, count in self.requeues.items() if requeue < event.id), default=0)
        return before + (event.attempt or 0)


def numbering(job_id: int) -> Numbering:
    events = db.rows(Event).filter(job_id=job_id)
    last_start = events.filter(kind=Kind.CLAIMED, id__lt=OuterRef("id")).order_by("-id")[:1]
    rows = events.filter(kind=Kind.REQUEUED).values_list(
        "id", Subquery(last_start.values("id")), Subquery(last_start.values("attempt"))
    )
    counts = {}
    requeues = {}
    for requeue, start, attempt in rows:
        counts[start] = attempt or 0  # By its start, since a job may be requeued twice without running in between.
        requeues[requeue] = sum(counts.values())
    return Numbering(requeues)


def is_withdrawal(event: Event) -> bool:
    """Whether the event gives back a prefetched job that is known never to have started."""
    return event.kind == Kind.GIVEN_BACK and not event.reason


def among(job_id: int, events: list[Event]) -> list[Attempt]:
    """The attempts that these events belong to, the latest first. An attempt may have started before them."""
    by_token: defaultdict[int | None, list[Event]] = defaultdict(list)
    for event in events:
        if event.token is not None:
            by_token[event.token].append(event)
    of_these = {"job_id": job_id, "token__in": list(by_token)}
    logs = dict(db.rows(Log).filter(**of_these).values_list("token", "text"))
    found = []
    for start in db.rows(Event).filter(kind=Kind.CLAIMED, **of_these).order_by("-id"):
        own = by_token[start.token]
        ending = next((event for event in own if event.state and event.kind != Kind.CLAIMED), None)
        if ending and is_withdrawal(ending):
            continue
        late = [event for event in own if event.kind == Kind.LATE_OUTCOME]
        found.append(Attempt(start=start, ending=ending, late_outcomes=late, log=logs.get(start.token or 0, "")))
    return found
