"""Decide, from one look at the problems to the next, what is worth a message. Times are seconds."""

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
    """An open problem, as one look found it."""

    title: str
    wavers: bool = False  # it is a level, such as a wait, and can come and go by itself
    clears: bool = True  # not so for something that has happened, such as a death
    latest: float | None = None  # when it last grew, if that is worth another message
    acknowledged: bool = False
    oldest: float | None = None  # of its jobs, if it is a new incident whenever all that were told of have gone
    kind: str = ""
    subject: str = ""
    parts: frozenset[str] = frozenset()  # If it has any, it grows only by a further one.


@dataclass
class Watched:
    """What is remembered of a problem between looks."""

    first_seen: float
    wavers: bool = False
    clears: bool = True
    title: str = ""  # as it was last told
    told_at: float | None = None
    told_up_to: float | None = None  # its `latest` then
    told_parts: Sequence[str] = ()
    remind: bool = False  # it has been acknowledged since
    missing_since: float | None = None
    cleared: bool = False
    dormant: bool = False  # it is off the list without having been mended
    kind: str = ""
    subject: str = ""

    @property
    def is_open(self) -> bool:
        """Whether people have been told of it, and not that it is over."""
        return self.told_at is not None and not self.cleared


class NewsKind(Enum):
    OPENED = auto()
    GREW = auto()
    STILL_OPEN = auto()  # when its acknowledgement ended
    CLEARED = auto()
    ENDED = auto()  # It has only grown old, or given way to a new one. Nobody is told, but its incident is resolved.


class News(NamedTuple):
    key: str
    change: NewsKind
    watched: Watched

    @property
    def incident(self) -> str:
        """For paging services. With the time in it, it differs between two queues that share a service."""
        return f"queueops-{self.key}-{round(self.watched.first_seen * 1000)}"


class Message(NamedTuple):
    title: str
    body: str
    good_news: bool = False
    incident: str = ""  # that it opens, adds to or, as good news, resolves


def review(
    before: Mapping[str, Watched], seen: Mapping[str, Seen], now: float, unmended: Collection[str] = ()
) -> tuple[dict[str, Watched], list[News]]:
    """What to remember after this look, and what to tell. Both mappings are by the problem's key.

    The ``unmended`` are not seen, and have not cleared either.
    """
    watched = {key: _still_there(before.get(key), problem, now) for key, problem in seen.items()}
    unacknowledged = {key: problem for key, problem in seen.items() if not problem.acknowledged}
    changes = {key: _change(watched[key], problem, now) for key, problem in unacknowledged.items()}
    if any(changes.values()):  # Those that would follow in a moment go along.
        untold = (key for key, problem in unacknowledged.items() if not problem.wavers and watched[key].told_at is None)
        changes |= dict.fromkeys(untold, NewsKind.OPENED)
    renewed = [key for key, known in before.items() if key in seen and watched[key].first_seen != known.first_seen]
    news = [News(key, NewsKind.ENDED, before[key]) for key in renewed if before[key].is_open]
    for key, change in changes.items():
        if change:
            problem = seen[key]
            watched[key] = replace(
                watched[key], title=problem.title, clears=problem.clears, told_at=now, told_up_to=problem.latest
            )
            watched[key].told_parts = sorted(problem.parts.union(watched[key].told_parts))
            watched[key].remind = False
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


def _still_there(known: Watched | None, problem: Seen, now: float) -> Watched:
    new = Watched(now, wavers=problem.wavers, kind=problem.kind, subject=problem.subject)
    if known is None or known.dormant or (problem.oldest and known.told_up_to and problem.oldest > known.told_up_to):
        return new
    if known.cleared:
        return replace(new, wavers=problem.oldest is None)
    return replace(known, missing_since=None, remind=known.remind or problem.acknowledged)


def _change(known: Watched, problem: Seen, now: float) -> NewsKind | None:
    if known.told_at is None:
        lasted = now - known.first_seen >= (OPEN_WAVERING_AFTER if problem.wavers else OPEN_AFTER)
        return NewsKind.OPENED if lasted else None
    if problem.parts:
        grew = not problem.parts.issubset(known.told_parts)
    else:
        grew = (problem.latest or 0) > (known.told_up_to or 0)
    if known.remind:
        return NewsKind.GREW if grew else NewsKind.STILL_OPEN
    return NewsKind.GREW if grew and now - known.told_at >= TELL_MORE_AFTER else None


def _missing(known: Watched, now: float) -> Watched | None:
    since = now if known.missing_since is None else known.missing_since
    if known.told_at is None:
        return replace(known, missing_since=since) if now - since < CLEAR_AFTER else None
    if known.cleared:
        return known if now - since < FORGET_AFTER else None
    # What never clears is not waited for: the next death is news at once.
    wait = 0 if not known.clears else CLEAR_WAVERING_AFTER if known.wavers else CLEAR_AFTER
    return replace(known, missing_since=since, cleared=now - since >= wait)
