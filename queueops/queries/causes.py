"""Dead letters and retrying jobs, grouped by what went wrong."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import OuterRef, Subquery

from queueops.models import Cause, Job
from queueops.queries import counts, jobs
from queueops.rules.states import State
from queueops.store import db


@dataclass(frozen=True)
class CauseGroup:
    """The jobs in one state that failed for one cause."""

    cause: Cause
    state: State
    count: int
    sample: Job  # the latest
    sample_note: str  # how the sample failed, in one line

    @property
    def capped(self) -> bool:
        return self.count >= counts.CAP


def has_message(cause: Cause) -> bool:
    """With its variable parts removed, nothing may be left of a message such as KeyError's."""
    return bool(cause.message.strip("… "))


def find(fingerprint: str) -> Cause | None:
    return db.rows(Cause).filter(fingerprint=fingerprint).first()


def groups(state: State, most: int, *, skip: int = 0, new_since: datetime | None = None) -> list[CauseGroup]:
    """The causes that have jobs in this state, the most recently struck first."""
    latest = db.rows(Job).filter(state=state, cause=OuterRef("fingerprint")).order_by("-changed_at", "-id")
    wanted = db.rows(Cause).filter(first_seen__gte=new_since) if new_since else db.rows(Cause)
    causes = wanted.annotate(last=Subquery(latest.values("changed_at")[:1]), sample=Subquery(latest.values("id")[:1]))
    with db.read():
        struck = list(causes.filter(last__isnull=False).order_by("-last", "pk")[skip : skip + most])
        sizes = counts.by_cause(state, [cause.fingerprint for cause in struck])
    samples = db.rows(Job).defer("result_json").in_bulk([cause.sample for cause in struck])
    notes = jobs.failure_notes(samples.values())
    return [
        CauseGroup(cause, state, sizes[cause.fingerprint], samples[cause.sample], notes.get(cause.sample, ""))
        for cause in struck
        if sizes[cause.fingerprint] and cause.sample in samples
    ]
