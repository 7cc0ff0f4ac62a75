"""Tell the messages of one cause apart, by blanking only the values that have been seen to vary.

"returned 503" and "returned 404" stay two messages. A hundred of "No such customer: cus_a81Kf" become one.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from http import HTTPStatus

BLANK = "…"

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no space before a number.
_WORD = rf"[^\W{_UNSPACED}]+"
_VALUE = re.compile(
    rf"""(
        \w+://\S+
        | (?<!\w)'[^'\s]*(?:\s[^'\s]*)?' | "[^"\s]*(?:\s[^"\s]*)?"  # More than two quoted words are a sentence.
        | (?<=\[)\d+(?:,\ \d+)+(?=\])  # a list of ids
        | [{_UNSPACED}]+ | {_WORD}(?:[-.@+:,]{_WORD})* | {BLANK}
    )""",
    re.VERBOSE,
)
_HOST_AND_PATH = re.compile(r"(\w+://[^/]*)(/)(.+)")
_LIKE_AN_ID = re.compile(r"\b(?=\w{4})\w*\d|\d[.:,]\d|@|://")
_LIKE_A_CODE = re.compile(r"""['"]?([a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+)['"]?""")
_BEFORE_A_CODE = {"code", "errno", "error", "status"}
_STATUSES = {str(status.value) for status in HTTPStatus}
_MOST_VARIETY = 12  # One place can hold so many words, a third as many ids, or four times as many codes.
_COMMON_JOBS, _COMMON_SHARE = 3, 0.05  # A value that so many have is kept, however much the others vary.

Parts = tuple[str, ...]  # by turns the text between two values, and a value
Pile = dict[Parts, int]  # messages of one shape, each with its number of jobs


def blanked(messages: Mapping[str, int]) -> dict[str, str]:
    """Each message, with a blank wherever it and those like it differ too much for anyone to read them all.

    The messages come with how many jobs have each.
    """
    found: dict[str, str] = {}
    pending = _sorted_by({_parts(message): jobs for message, jobs in messages.items()}, lambda parts: parts[::2])
    while pending:
        pile = pending.pop()
        if smaller := _split(pile):
            pending += smaller
        else:
            texts = ["".join(parts) for parts in pile]
            found |= dict.fromkeys(texts, in_common(texts))
    return found


def in_common(messages: Iterable[str]) -> str:
    """What they all say, with a blank wherever they differ."""
    split = list(map(_parts, messages))
    if len(set(map(len, split))) > 1:
        return BLANK
    return "".join(values[0] if len(set(values)) == 1 else BLANK for values in zip(*split, strict=True))


def _split(pile: Pile) -> list[Pile]:
    """By the place that best sorts it into kinds, if any does. What varies in one kind says nothing about another."""
    differing = {n: values for n, values in enumerate(map(set, zip(*pile, strict=True))) if len(values) > 1}
    if differing and all(map(_are_few, differing.values())):
        return _sorted_by(pile, lambda parts: parts)
    for n in sorted(differing, key=lambda n: len(differing[n])):
        if kept := _telling(pile, n):
            return _sorted_by(pile, lambda parts: parts[n] if parts[n] in kept else None)  # noqa: B023
    return []


def _telling(pile: Pile, n: int) -> set[str]:
    """The values in this place that say what kind of failure it was, and not merely whose."""
    jobs: Counter[str] = Counter()
    for parts, count in pile.items():
        jobs[parts[n]] += count
    values = jobs.keys() - {BLANK}
    if values <= _STATUSES or (_are_few(jobs) and not any(value[0].isdigit() for value in values)):
        return values
    is_named_a_code = n > 1 and all(parts[n - 2].lower() in _BEFORE_A_CODE for parts in pile)
    if is_named_a_code and all(value.isdigit() and len(value) <= 6 for value in values):
        return values
    least = max(_COMMON_JOBS, _COMMON_SHARE * sum(jobs[value] for value in values))
    return {value for value in values if jobs[value] >= least}


def _sorted_by(pile: Pile, key: Callable[[Parts], Hashable]) -> list[Pile]:
    piles: defaultdict[Hashable, Pile] = defaultdict(dict)
    for parts, jobs in pile.items():
        piles[key(parts)][parts] = jobs
    return list(piles.values())


def _are_few(values: Iterable[str]) -> bool:
    return sum(map(_variety, values)) <= _MOST_VARIETY


@functools.lru_cache(2_000)
def _parts(message: str) -> Parts:
    parts: list[str] = []
    for part in _VALUE.split(message):  # An address is two values: its host says which service failed.
        parts += address.groups() if (address := _HOST_AND_PATH.fullmatch(part)) else [part]
    return tuple(parts)


@functools.lru_cache(2_000)
def _variety(value: str) -> float:
    if value == BLANK:
        return math.inf
    return 0.25 if _LIKE_A_CODE.fullmatch(value) else 3 if _LIKE_AN_ID.search(value) else 1
