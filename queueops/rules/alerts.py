"""Decide, from one check of the problems to the next, what is worth a message. Times are seconds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

OPEN_AFTER = 2  # so that what one incident causes is told in one message
OPEN_WAVERING_AFTER = 60
CLEAR_AFTER = 10
CLEAR_WAVERING_AFTER = 5 * 60
TELL_MORE_AFTER = 10 * 60
FORGET_AFTER = 15 * 60  # A problem that is back sooner than this counts as wavering when it next goes.


class Seen(NamedTuple):
    """An open problem, as one check found it."""

    title: str
    wavers: bool = False  # true of a level, such as a wait, which can come and go by itself
    clears: bool = True  # false of something that has happened, such as a death
    latest: float | None = None  # when the problem last grew, if that is worth another message
    acknowledged: bool = False
    # The time of its oldest job, for a problem that is a new incident once all the jobs that were told of have gone.
    oldest: float | None = None
    kind: str = ""
    subject: str = ""
    parts: frozenset[str] = frozenset()  # A problem that has parts grows only by gaining another.


@dataclass
class Watched:
    """What is remembered of a problem between checks."""

    first_seen: float
    wavers: bool = False
    clears: bool = True
    title: str = ""  # as it was last told
    told_at: float | None = None
    told_up_to: float | None = None  # its `latest` then
    told_parts: Sequence[str] = ()
    remind: bool = False  # whether it has been acknowledged since it was last told
    missing_since: float | None = None
    cleared: bool = False
    dormant: bool = False  # whether it is off the list without having been mended
    kind: str = ""
    subject: str = ""

    @property
    def is_open(self) -> bool:
        """Whether people have been told of the problem, and have not been told that it is over."""
        return self.told_at is not None and not self.cleared


class NewsKind(Enum):
    OPENED = auto()
    GREW = auto()
    STILL_OPEN = auto()  # when its acknowledgement ended
    CLEARED = auto()
    ENDED = auto()  # The problem aged out or gave way to a new one. Nobody is told, but its incident is resolved.


class News(NamedTuple):
    key: str
    change: NewsKind
    watched: Watched

    @property
    def incident(self) -> str:
        """The incident's id for paging services. The time in it tells apart two queues that share a service."""
        return f"queueops-{self.key}-{round(self.watched.first_seen * 1000)}"


class Message(NamedTuple):
    title: str
    body: str
    good_news: bool = False
    incident: str = ""  # the one that the message opens, adds to or, as good news, resolves


def review(
    before: Mapping[str, Watched], seen: Mapping[str, Seen], now: float, unmended: Collection[str] = ()
) -> tuple[dict[str, Watched], list[News]]:
    """What to remember after this check, and what to tell. Both mappings are by the problem's key.

    ``unmended`` has the keys of problems that were not seen, but have not cleared either.
    """
    watched = {key: _still_there(before.get(key), problem, now) for key, problem in seen.items()}
    news = []
    for key, known in before.items():
        is_new_incident = key in seen and watched[key].first_seen != known.first_seen
        if is_new_incident and known.is_open:
            news.append(News(key, NewsKind.ENDED, known))

    for key, change in _changes(watched, seen, now).items():
        watched[key] = _told(watched[key], seen[key], now)
        news.append(News(key, change, watched[key]))

    for key, known in before.items():
        if key in seen:
            continue
        if key in unmended and known.is_open:
            watched[key] = replace(known, dormant=True, missing_since=None)
        elif kept := _missing(known, now):
            watched[key] = kept
            if kept.cleared and not known.cleared:
                news.append(News(key, NewsKind.CLEARED if kept.clears else NewsKind.ENDED, kept))
    return watched, news


def _changes(watched: Mapping[str, Watched], seen: Mapping[str, Seen], now: float) -> dict[str, NewsKind]:
    """What is due to be told of the problems that were seen, by key."""
    unacknowledged = {key: problem for key, problem in seen.items() if not problem.acknowledged}
    changes = {key: _change(watched[key], problem, now) for key, problem in unacknowledged.items()}
    if any(changes.values()):  # New problems that would be told in a moment go into the same message.
        for key, problem in unacknowledged.items():
            if not problem.wavers and watched[key].told_at is None:
                changes[key] = NewsKind.OPENED
    return {key: change for key, change in changes.items() if change}


def _told(known: Watched, problem: Seen, now: float) -> Watched:
    """What to remember of a problem that is being told now."""
    return replace(
        known,
        title=problem.title,
        clears=problem.clears,
        told_at=now,
        told_up_to=problem.latest,
        told_parts=sorted(problem.parts.union(known.told_parts)),
        remind=False,
    )


def _still_there(known: Watched | None, problem: Seen, now: float) -> Watched:
    """What to remember of a problem that this check has seen."""
    new = Watched(first_seen=now, wavers=problem.wavers, kind=problem.kind, subject=problem.subject)
    if known is None or known.dormant:
        return new
    told_jobs_are_gone = problem.oldest and known.told_up_to and problem.oldest > known.told_up_to
    if told_jobs_are_gone:
        return new
    if known.cleared:
        return replace(new, wavers=problem.oldest is None)
    return replace(known, missing_since=None, remind=known.remind or problem.acknowledged)


def _change(known: Watched, problem: Seen, now: float) -> NewsKind | None:
    if known.told_at is None:
        wait = OPEN_WAVERING_AFTER if problem.wavers else OPEN_AFTER
        return NewsKind.OPENED if now - known.first_seen >= wait else None
    if problem.parts:
        grew = not problem.parts.issubset(known.told_parts)
    else:
        grew = (problem.latest or 0) > (known.told_up_to or 0)
    if known.remind:
        return NewsKind.GREW if grew else NewsKind.STILL_OPEN
    return NewsKind.GREW if grew and now - known.told_at >= TELL_MORE_AFTER else None


def _missing(known: Watched, now: float) -> Watched | None:
    """What to remember of a problem that this check has not seen. None once it can be forgotten."""
    since = now if known.missing_since is None else known.missing_since
    if known.told_at is None:
        return replace(known, missing_since=since) if now - since < CLEAR_AFTER else None
    if known.cleared:
        return known if now - since < FORGET_AFTER else None
    if not known.clears:
        wait = 0  # so that the next death is news at once
    elif known.wavers:
        wait = CLEAR_WAVERING_AFTER
    else:
        wait = CLEAR_AFTER
    return replace(known, missing_since=since, cleared=now - since >= wait)
