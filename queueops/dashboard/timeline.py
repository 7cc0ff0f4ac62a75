"""A job's events, retold as a timeline and as attempts."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from queueops.display import masking, words
from queueops.models import Event, Log
from queueops.rules.states import Kind
from queueops.store import db

_TITLES: dict[str, tuple[str, str]] = {
    Kind.ENQUEUED: ("Enqueued", "neutral"),
    Kind.CLAIMED: ("Attempt {attempt} started", "running"),
    Kind.COMPLETED: ("Completed", "completed"),
    Kind.FAILED: ("Failed, to be retried", "scheduled"),
    Kind.SNOOZED: ("Snoozed", "scheduled"),
    Kind.DEAD: ("Dead", "dead"),
    Kind.QUARANTINED: ("Quarantined", "quarantined"),
    Kind.CANCELLED: ("Cancelled", "cancelled"),
    Kind.RECOVERED: ("Recovered, and now {state}", "warn"),
    Kind.REQUEUED: ("Requeued", "ready"),
    Kind.EXPEDITED: ("Told to run now", "ready"),
    Kind.RESTORED: ("Restored from a backup", "warn"),
    Kind.CANCEL_REQUESTED: ("Cancel requested", "cancelled"),
    Kind.LATE_OUTCOME: ("Late outcome", "warn"),
    Kind.STEP_STARTED: ("Step “{step}” started", "running"),
    Kind.STEP_FINISHED: ("Step “{step}” finished", "completed"),
    Kind.STEP_FAILED: ("Step “{step}” did not happen", "scheduled"),
    Kind.STEP_ANSWERED: ("Step “{step}”: {detail}", "ready"),
}


@dataclass(frozen=True)
class Entry:
    event: Event
    title: str
    tone: str
    actor: str
    note: str
    after: float | None  # seconds since the event before


@dataclass(frozen=True)
class Attempt:
    start: Event
    ending: Entry | None
    seconds: float | None
    texts: dict[str, str]  # under their headings


def entries(events: list[Event], payload: Any) -> list[Entry]:
    entries = []
    for before, event in zip([None, *events], events, strict=False):
        title, tone = _TITLES.get(event.kind, (event.kind, "neutral"))
        title = title.format(attempt=event.attempt, state=event.state, step=event.step, detail=event.detail)
        if event.token is None:
            actor = f"by {event.actor}" if event.actor else ""
        else:
            actor = f"on {words.worker_name(event.actor)}" if event.kind in (Kind.CLAIMED, Kind.LATE_OUTCOME) else ""
        after = words.between(before.at, event.at) if before else None
        entries.append(Entry(event, title, tone, actor, masking.scrub(event.note, payload), after))
    return entries


def attempts(job_id: int, entries: list[Entry], payload: Any) -> list[Attempt]:
    """The latest first. The events of one attempt share its token."""
    by_token = defaultdict(list)
    for entry in entries:
        if entry.event.token is not None:
            by_token[entry.event.token].append(entry)
    of_these = {"job_id": job_id, "token__in": list(by_token)}
    logs = dict(db.rows(Log).filter(**of_these).values_list("token", "text"))
    found = []
    for start in db.rows(Event).filter(kind=Kind.CLAIMED, **of_these).order_by("-id"):
        own = by_token[start.token or 0]
        ending = next((entry for entry in own if entry.event.state and entry.event.kind != Kind.CLAIMED), None)
        late = [entry for entry in own if entry.event.kind == Kind.LATE_OUTCOME]
        texts = {
            "Traceback" if ending and ending.event.detail else "Note": (
                masking.scrub(ending.event.detail or ending.event.note, payload) if ending else ""
            ),
            "Late outcome": "\n".join(late_text(entry.event, payload) for entry in late),
            "Log": masking.scrub(logs.get(start.token or 0, ""), payload),
        }
        seconds = words.between(start.at, ending.event.at) if ending else None
        found.append(Attempt(start, ending, seconds, {heading: text for heading, text in texts.items() if text}))
    return found


def late_text(event: Event, payload: Any) -> str:
    return f"{masking.scrub(event.note, payload)}\n{masking.detail(event.detail, payload)}".strip()
