"""A job's events, as its page shows them: on a timeline, and by attempt."""

from collections import Counter
from dataclasses import dataclass

from queueops.display import flow, words
from queueops.display.jobs import failures
from queueops.display.jobs.shown import ShownEvent, ShownJob
from queueops.models import Event
from queueops.queries.clock import seconds_between
from queueops.queries.jobs.attempts import Attempt, Numbering, is_withdrawal
from queueops.queries.jobs.events import History
from queueops.rules.states import Kind, Reason


@dataclass(frozen=True)
class Style:
    title: str
    tone: str


_STYLES: dict[str, Style] = {
    Kind.ENQUEUED: Style("Enqueued", "neutral"),
    Kind.CLAIMED: Style("Attempt {attempt} started", "running"),
    Kind.COMPLETED: Style("Completed", "completed"),
    Kind.FAILED: Style("Failed, to be retried", "scheduled"),
    Kind.SNOOZED: Style("Snoozed", "scheduled"),
    Kind.YIELDED: Style("Yielded its slot", "scheduled"),
    Kind.PAUSE_REQUESTED: Style("Pause requested", "suspended"),
    Kind.RESUMED: Style("Resumed", "ready"),
    Kind.ADVANCED: Style("Advanced in “{step}”", "running"),
    Kind.GIVEN_BACK: Style("Attempt given back", "scheduled"),
    Kind.DEAD: Style("Dead", "dead"),
    Kind.QUARANTINED: Style("Quarantined", "quarantined"),
    Kind.CANCELLED: Style("Cancelled", "cancelled"),
    Kind.RECOVERED: Style("Recovered, and now {state}", "warn"),
    Kind.REQUEUED: Style("Requeued", "ready"),
    Kind.EXPEDITED: Style("Told to run now", "ready"),
    Kind.RESTORED: Style("Restored from a backup", "warn"),
    Kind.MERGED: Style("Merged", "neutral"),
    Kind.CANCEL_REQUESTED: Style("Cancel requested", "cancelled"),
    Kind.LATE_OUTCOME: Style("Late outcome", "warn"),
    Kind.STEP_STARTED: Style("Step “{step}” started", "running"),
    Kind.STEP_FINISHED: Style("Step “{step}” finished", "completed"),
    Kind.STEP_FAILED: Style("Step “{step}” did not happen", "scheduled"),
    Kind.STEP_ANSWERED: Style("Step “{step}”: {detail}", "ready"),
    Kind.SUSPENDED: Style("Suspended in “{step}”", "suspended"),
    Kind.CHECKPOINT: Style("Checkpoint “{step}” stored", "completed"),
    Kind.BATCH_STORED: Style("Jobs enqueued for “{step}”", "neutral"),
    Kind.VALUE_SENT: Style("Value sent for “{step}”", "ready"),
    Kind.WAIT_ENDED: Style("The wait in “{step}” ended", "ready"),
    Kind.HOOK_ENQUEUED: Style("Its hook was enqueued", "neutral"),
    Kind.HOOK_OF: Style("It is the hook of another job", "neutral"),
}
_BY_DETAIL: dict[tuple[str, str], Style] = {
    (Kind.STEP_CHECKED, "happened"): Style("Step “{step}” checked: it had happened", "completed"),
    (Kind.STEP_CHECKED, "not_happened"): Style("Step “{step}” checked: it had not happened", "scheduled"),
    (Kind.STEP_CHECKED, "unknown"): Style("Step “{step}” checked: still in doubt", "warn"),
    (Kind.STEP_FAILED, "checkpoint"): Style("Checkpoint “{step}” failed", "scheduled"),
    (Kind.STEP_FAILED, "iterate"): Style("A chunk of “{step}” failed", "scheduled"),
    (Kind.CANCELLED, "discard"): Style("Discarded", "cancelled"),
    (Kind.WAIT_ENDED, "failed"): Style("The wait in “{step}” failed", "warn"),
}
# The step in which a `then` job waits has no name.
_OF_THEN: dict[str, Style] = {
    Kind.SUSPENDED: Style("Suspended until its batch ends", "suspended"),
    Kind.WAIT_ENDED: Style("Its batch ended", "ready"),
}
_RESUMED = Style("Attempt {attempt} resumed", "running")
_PREFETCHED_IN_VAIN = Style("Prefetched", "neutral")
_DISCARDED = Style("Discarded", "cancelled")
_BY_NOBODY = (Reason.EXPIRED, Reason.BATCH_FAILED)
_DECISIONS = (Kind.VALUE_SENT, Kind.STEP_ANSWERED, Kind.REQUEUED, Kind.COMPLETED, Kind.CANCELLED, Kind.CANCEL_REQUESTED)


@dataclass(frozen=True)
class Entry:
    event: ShownEvent
    title: str
    tone: str
    actor: str
    note: str
    after: float | None  # seconds since the event before

    @property
    def other_job(self) -> str:
        """The id of the job that the event links this one to, if it does."""
        return self.event.other_id if self.event.kind in (Kind.HOOK_ENQUEUED, Kind.HOOK_OF) else ""

    @property
    def batch(self) -> str:
        return self.event.other_id if self.event.kind == Kind.BATCH_STORED else ""


@dataclass(frozen=True)
class AttemptCard:
    attempt: Attempt
    title: str
    tone: str  # of its ending
    texts: dict[str, str]  # under their headings


def entries(history: History, numbering: Numbering, job: ShownJob) -> list[Entry]:
    events, found, started = history.events, [], set()
    suspended = False
    never_started = {event.token for event in events if is_withdrawal(event)}
    for before, event in zip([None, *events], events, strict=False):
        resumed = suspended and event.kind == Kind.CLAIMED
        style = _RESUMED if resumed else _style(event)
        if event.kind == Kind.CLAIMED and event.token in never_started:
            style = _PREFETCHED_IN_VAIN
        if event.state and event.kind not in (Kind.EXPEDITED, Kind.RESUMED):
            suspended = event.kind == Kind.SUSPENDED and bool(event.step)
        number = numbering.of(event)
        title = style.title.format(attempt=number, state=event.state, step=event.step, detail=event.detail)
        if event.kind == Kind.CLAIMED and event.token not in never_started:
            title += " again" * (number in started and not resumed)  # A snooze or a giving back uses no attempt.
            started.add(number)
        if merges := history.merges.get(event.id, 0):
            title = flow.merged(merges)
        after = seconds_between(before.at, event.at) if before else None
        shown = job.event(event)
        found.append(Entry(shown, job.text(title), style.tone, _actor(event, merges), shown.note, after))
    return found


def _actor(event: Event, merges: int) -> str:
    if event.reason in _BY_NOBODY:
        return ""
    if event.token is None:  # Only the events of an attempt have a token.
        return f"{'the last ' * (merges > 1)}by {event.actor}" if event.actor else ""
    return f"on {words.worker_name(event.actor)}" if event.kind in (Kind.CLAIMED, Kind.LATE_OUTCOME) else ""


def last_decision(found: list[Entry]) -> list[Entry]:
    """What a person last did to the job. One answer can make several events, all at one time."""
    decisions = [entry for entry in found if entry.event.token is None and entry.event.kind in _DECISIONS]
    decisions = [entry for entry in decisions if entry.event.reason != Reason.EXPIRED]
    return [entry for entry in decisions if entry.event.at == decisions[-1].event.at]


def attempt_cards(
    attempts: list[Attempt], timeline: list[Entry], numbering: Numbering, job: ShownJob
) -> list[AttemptCard]:
    """A job starts several times under one number if it waits, snoozes or is given back. The titles say so."""
    resumed_after, last_wait = {}, ""
    for entry in timeline:
        if entry.event.kind == Kind.SUSPENDED:
            last_wait = entry.event.step
        if entry.event.kind == Kind.RESUMED:  # That was a pause, and the job is still inside the step.
            last_wait = ""
        if entry.event.kind == Kind.CLAIMED:
            resumed_after[entry.event.id] = last_wait
    starts: Counter[str] = Counter()
    cards = []
    for attempt in reversed(attempts):
        title = f"Attempt {numbering.of(attempt.start)}"
        if wait := resumed_after.get(attempt.start.id):
            title += f" after “{wait}”"
        starts[title] += 1
        if starts[title] > 1:
            title += f", start {starts[title]}"
        tone = _style(attempt.ending).tone if attempt.ending else ""
        cards.append(AttemptCard(attempt, title, tone, _texts(attempt, job)))
    return cards[::-1]


def _texts(attempt: Attempt, job: ShownJob) -> dict[str, str]:
    texts = {}
    if ending := attempt.ending:
        texts["Traceback" if ending.detail else "Note"] = job.text(ending.detail or ending.note)
    texts["Late outcome"] = "\n".join(failures.late_outcome(job.event(event)) for event in attempt.late_outcomes)
    texts["Log"] = job.text(attempt.log)
    return {heading: text for heading, text in texts.items() if text}


def _style(event: Event) -> Style:
    if event.reason == Reason.DISCARDED:
        return _DISCARDED
    if is_withdrawal(event):
        return Style("Given back without starting", "neutral")
    if event.reason == Reason.PREFETCHED:
        return Style("Attempt {attempt} prefetched", "running")
    if event.reason == Reason.EXPIRED:
        return Style("Expired", event.state)
    if not event.step and event.kind in _OF_THEN:
        return _OF_THEN[event.kind]
    return _BY_DETAIL.get((event.kind, event.detail)) or _STYLES.get(event.kind, Style(event.kind, "neutral"))
