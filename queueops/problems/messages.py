"""News of the problems, as messages. They go to outside services, so they hold only names and numbers."""

import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime

from queueops.conf import config
from queueops.display import words
from queueops.fields import SECOND, from_micros
from queueops.models import Alert
from queueops.problems.base import Problem
from queueops.queries.clock import seconds_between
from queueops.rules.alerts import Message, News, NewsKind

_MOST_TOLD = 8  # problems in one message; of any more it gives the number
_PREFIXES = {
    NewsKind.OPENED: "",
    NewsKind.GREW: "More: ",
    NewsKind.STILL_OPEN: "Still open: ",
    NewsKind.CLEARED: "Cleared: ",
    NewsKind.ENDED: "Over: ",
}
_OVER = (NewsKind.CLEARED, NewsKind.ENDED)
_LATE_AFTER = 120  # seconds
# Apprise escapes text for a channel's format, but chat services find mentions and links even in plain text.
_LOOKALIKES = str.maketrans({mark: chr(ord(mark) + 0xFEE0) for mark in "@<>[]`/"})  # their full-width forms


def together(news: Sequence[News], problems: Mapping[str, Problem], now: datetime) -> list[Message]:
    """For chat and mail: one message for all the bad news, and one for all the good. ``problems`` are the open ones."""
    bad = [(each, _open(each, problems[each.key], now)) for each in news if each.change not in _OVER]
    good = [(each, _cleared(each)) for each in news if each.change is NewsKind.CLEARED]
    return [_message(told, good_news) for told, good_news in ((bad, False), (good, True)) if told]


def one_for_each(news: Sequence[News], problems: Mapping[str, Problem], now: datetime) -> list[Message]:
    """For a paging service, where each problem is an incident."""
    found = []
    for each in news:
        is_over = each.change in _OVER
        lines = _cleared(each) if is_over else _open(each, problems[each.key], now)
        found.append(_message([(each, lines)], good_news=is_over)._replace(incident=each.incident))
    return found


def trial(actor: str, *, as_incident: bool) -> list[Message]:
    body = f"{_inert(actor)} ran 'queueops alerts --test'. Alerts about the queue's problems arrive here."
    message = Message("queueops: a test message", "\n".join([body, *_link("")]), good_news=True)
    if not as_incident:
        return [message]
    resolving = message._replace(incident=f"queueops-test-{secrets.token_hex(8)}")
    return [resolving._replace(good_news=False), resolving]


def as_sent(alert: Alert, now: datetime) -> Message:
    """A message that has waited out an outage says so, since its times count from when it was written."""
    is_late = seconds_between(alert.at, now) > _LATE_AFTER
    delay = f"Delayed: this was written at {_clock(alert.at)}.\n" if is_late else ""
    headline, _, rest = alert.body.partition("\n")
    return Message(alert.title, f"{headline}\n{delay}{rest}".rstrip(), alert.good_news, alert.incident)


def _message(told: Sequence[tuple[News, list[str]]], good_news: bool) -> Message:
    more = f", and {len(told) - 1} more" if len(told) > 1 else ""
    parts = ["\n".join([_headline(each), *lines]) for each, lines in told[:_MOST_TOLD]]
    if left_out := len(told[_MOST_TOLD:]):
        parts.append("\n".join([f"And {left_out} more.", *_link("")]))
    return Message(f"queueops: {_headline(told[0][0])}{more}", "\n\n".join(parts), good_news)


def _headline(news: News) -> str:
    return _PREFIXES[news.change] + _inert(news.watched.title)


def _open(news: News, problem: Problem, now: datetime) -> list[str]:
    said, since = problem.describe(now), problem.since or _moment(news.watched.first_seen)
    return [_inert(said.detail), f"Since {_clock(since)}.", *_link(said.path)]


def _cleared(news: News) -> list[str]:
    began, ended = news.watched.first_seen, news.watched.missing_since or news.watched.first_seen
    return [f"It was noticed at {_clock(_moment(began))}, and was gone {words.span(ended - began)} later.", *_link("")]


def _link(path: str) -> list[str]:
    return [root + path] if (root := config().dashboard_url) else []


def _moment(seconds: float) -> datetime:
    return from_micros(round(seconds * SECOND))


def _clock(moment: datetime) -> str:
    return f"{words.local(moment):%Y-%m-%d %H:%M:%S %Z}"


def _inert(text: str) -> str:
    """Whoever enqueues a job chooses its names, which must not start a line, call people or pose as a link."""
    one_line = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"(?i)(?<=www)\.", "\N{FULLWIDTH FULL STOP}", one_line.translate(_LOOKALIKES))
