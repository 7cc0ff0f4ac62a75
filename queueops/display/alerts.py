"""News of the problems, as messages. They go to outside services, so they hold only names and numbers."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from queueops.conf import config
from queueops.display import words
from queueops.display.problems import describe
from queueops.fields import SECOND, from_micros
from queueops.queries.problem_kinds import Problem
from queueops.rules.alerts import Change, Message, News

_MOST_TOLD = 8  # problems in one message; of any more it gives the number
_PREFIXES = {Change.OPENED: "", Change.GREW: "More: ", Change.STILL_OPEN: "Still open: ", Change.CLEARED: "Cleared: "}
# Apprise escapes text for a channel's format, but chat services find mentions and links even in plain text.
_LOOKALIKES = str.maketrans({mark: chr(ord(mark) + 0xFEE0) for mark in "@<>[]`/"})  # their full-width forms


def messages(news: Sequence[News], problems: Mapping[str, Problem], now: datetime) -> list[Message]:
    """One for all the bad news, and one for all the good. ``problems`` are the open ones, by key."""
    bad = [(each, _open(each, problems[each.key], now)) for each in news if each.change is not Change.CLEARED]
    good = [(each, _cleared(each)) for each in news if each.change is Change.CLEARED]
    return [_message(told, good_news) for told, good_news in ((bad, False), (good, True)) if told]


def trial(actor: str) -> Message:
    body = f"{_inert(actor)} ran 'queueops alerts --test'. Alerts about the queue's problems arrive here."
    return Message("queueops: a test message", "\n".join([body, *_link("")]), good_news=True)


def _message(told: Sequence[tuple[News, list[str]]], good_news: bool) -> Message:
    more = f", and {len(told) - 1} more" if len(told) > 1 else ""
    parts = ["\n".join([_headline(each), *lines]) for each, lines in told[:_MOST_TOLD]]
    if left_out := len(told[_MOST_TOLD:]):
        parts.append("\n".join([f"And {left_out} more.", *_link("")]))
    return Message(f"queueops: {_headline(told[0][0])}{more}", "\n\n".join(parts), good_news)


def _headline(news: News) -> str:
    return _PREFIXES[news.change] + _inert(news.watched.title)


def _open(news: News, problem: Problem, now: datetime) -> list[str]:
    said, since = describe(problem, now), problem.since or _moment(news.watched.first_seen)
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
