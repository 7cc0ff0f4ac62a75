"""Flow control: the options that space jobs out, keep them in order, merge them, or let them expire."""

import functools
import hashlib
import inspect
import json
import re
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, NamedTuple

from asgiref.sync import iscoroutinefunction

from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.options import Limit
from queueops.rules.text import storable

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DEBOUNCES = 10  # the default of debounce_max, as a multiple of debounce
_NEEDS = {
    "rate_by": "rate",
    "rate_name": "rate",
    "limit_name": "max_running",
    "line_name": "ordered_by",
    "debounce_max": "debounce",
}
_RATE = re.compile(r"([0-9]{1,10}) ?/ ?([smhd])")


class GateName(StrEnum):
    """What can hold a due job back as ``blocked``. The comments say what a job's ``gate_key`` is at each gate."""

    LINE = auto()  # Flow.line
    RATE = auto()  # Rate.key
    LIMIT = auto()  # Limit.key
    KEYS = auto()  # The task's name. The job waits here until a worker has called the task's `_by` functions.
    PAUSE = auto()  # Target.key, of a paused task or tenant, or of an open breaker


class Hold(NamedTuple):
    """Where a blocked job waits."""

    gate: str
    key: str


class Rate(NamedTuple):
    """At most ``size`` claims in any ``seconds``."""

    name: str  # rate_name, or else the task's name
    size: int
    seconds: int
    value: str | None = None  # of rate_by

    @property
    def key(self) -> str:
        """The key under which its starts are counted and its jobs are held."""
        name = self.name.replace("\\", "\\\\").replace(":", "\\:")  # A colon begins the value.
        return fitted(name if self.value is None else f"{name}:{self.value}")


class Flow(NamedTuple):
    """What the gates need to know of a job that has a line, a rate, a limit, a unique value or a breaker."""

    line: str | None = None  # line_name or else the task's name, a colon, and the value of ordered_by
    rate: Rate | None = None
    unique: str | None = None  # a digest of the task's name and the value
    limit: Limit | None = None
    # With which the keys above begin, where that is not the task's name.
    line_name: str | None = None
    limit_name: str | None = None
    breaker: str | None = None  # its name, or else the task's


class Debounce(NamedTuple):
    """How long a debounced job waits."""

    quiet: float  # seconds from the latest enqueue
    most: float  # seconds from the first enqueue, at most


def encode(flow: Flow | None) -> str | None:
    return _encode(flow) if flow and any(flow) else None


@functools.lru_cache(maxsize=4096)
def _encode(flow: Flow) -> str:
    return json.dumps({name: value for name, value in flow._asdict().items() if value}, separators=(",", ":"))


@functools.lru_cache(maxsize=4096)
def decode(text: str) -> Flow:
    stored = json.loads(text)
    return Flow(
        line=stored.get("line"),
        rate=Rate(*stored["rate"]) if "rate" in stored else None,
        unique=stored.get("unique"),
        limit=Limit(*stored["limit"]) if "limit" in stored else None,
        line_name=stored.get("line_name"),
        limit_name=stored.get("limit_name"),
        breaker=stored.get("breaker"),
    )


def fitted(key: str, length: int = 255) -> str:
    """The key as a column can hold it. Keys that differ stay different."""
    shown = storable(key, length)
    if shown == key:
        return key
    return f"{shown[: length - 35]}#{digest(key)[:32]}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def rate_of(given: Mapping[str, Any]) -> Rate | None:
    """The rate that a task's checked options describe, without the value of ``rate_by``."""
    if "rate" not in given:
        return None
    size, unit = given["rate"].split("/")
    return Rate(given.get("rate_name", given["name"]), int(size), UNITS[unit])


def checked_expiry(value: object) -> datetime | float:
    if isinstance(value, datetime):
        return options.when("expires", value)
    return options.duration("expires, if not a datetime,", value, positive=True)


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the flow options among ``given``. Return those whose stored form differs, and those that are implied."""
    found: dict[str, Any] = {}
    for name in ("rate_by", "ordered_by", "unique_by"):
        if name in given and not _is_plain_function(given[name]):
            raise InvalidJob(
                f"{name} must be a plain function of the job's arguments, such as "
                f"`lambda customer_id, **_: customer_id`, not {given[name]!r}."
            )
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise InvalidJob(f"{name} means nothing without {needed}.")
    if "rate" in given:
        found["rate"] = _checked_rate(given["rate"])
    if "rate_name" in given:
        found["rate_name"] = options.name("rate_name", given["rate_name"], 100)
    for name in given.keys() & {"limit_name", "line_name"}:
        found[name] = options.name(name, given[name], 100)
        if ":" in found[name]:
            raise InvalidJob(f"{name} can have no colon, which sets it off from a job's value: {given[name]!r}.")
    if not isinstance(given.get("breaker", False), bool):
        found["breaker"] = options.name("breaker, if not True or False,", given["breaker"], 100)
    if "expires" in given:
        found["expires"] = checked_expiry(given["expires"])
    if "debounce" in given:
        found["debounce"], found["debounce_max"] = _checked_debounce(given)
    implying_unique = sorted(given.keys() & {"unique_by", "debounce"})
    if implying_unique:
        if given.get("unique") is False:
            raise InvalidJob(f"{implying_unique[0]} makes a task unique, so it cannot go with unique=False.")
        found["unique"] = True
    return found


def _checked_debounce(given: Mapping[str, Any]) -> Debounce:
    quiet = options.duration("debounce", given["debounce"], positive=True)
    given_most = given.get("debounce_max", min(quiet * DEBOUNCES, options.MAX_SECONDS))
    most = options.duration("debounce_max", given_most)
    if most < quiet:
        raise InvalidJob(f"debounce_max must be at least debounce, which is {quiet:g} s, not {given_most!r}.")
    return Debounce(quiet, most)


def _is_plain_function(value: Any) -> bool:
    lazy = iscoroutinefunction(value) or inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value)
    return callable(value) and not lazy


def _checked_rate(value: object) -> str:
    match = _RATE.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or not 1 <= int(match[1]) <= options.MAX_COUNT:
        raise InvalidJob(
            'rate must be a whole number of at least 1 and a unit, as in "5/s", "30/m", "100/h" or "1000/d", '
            f"not {value!r}."
        )
    return f"{int(match[1])}/{match[2]}"
