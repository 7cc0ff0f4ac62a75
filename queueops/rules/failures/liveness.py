"""Judge from process evidence whether a worker still lives. In doubt, it counts as alive."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

CLEARLY_YOUNGER = 60  # seconds; less could be rounding, or a small step of a clock


class Verdict(StrEnum):
    DEAD = auto()
    GONE = auto()  # the worker has no registration
    UNKNOWN = auto()  # on another host, boot or PID namespace
    ALIVE = auto()
    UNVERIFIED = auto()  # its pid exists, but may be somebody else's


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str


@dataclass(frozen=True)
class Sighting:
    """What the operating system says about a pid now."""

    exists: bool
    zombie: bool = False
    started: str = ""  # the raw start time, where the system gives one
    age: float | None = None


GONE = Finding(Verdict.GONE, "its worker's registration is gone")


def judge_process(who: str, started: str, seen: Sighting, *, registered_for: float, stale: bool) -> Finding:
    """Whether a registered process still lives, and the evidence.

    ``who`` reads "pid 4312 on web-1". ``started`` is the raw start time that the process registered.
    """
    if not seen.exists:
        return Finding(Verdict.DEAD, f"{who} no longer exists")
    if seen.zombie:
        return Finding(Verdict.DEAD, f"{who} has exited and is a zombie")
    if started and seen.started:
        if started == seen.started:
            return Finding(Verdict.ALIVE, f"{who} still exists (same pid, same start time)")
        return Finding(Verdict.DEAD, f"{who} now belongs to another process, which has another start time")
    if not stale:
        return Finding(Verdict.ALIVE, f"{who} exists and its heartbeat is fresh")
    if seen.age is None:
        return Finding(Verdict.UNVERIFIED, f"{who} exists, but neither its start time nor its age can be read")
    if seen.age < registered_for - CLEARLY_YOUNGER:
        return Finding(Verdict.DEAD, f"{who} now belongs to another process, younger than the registration")
    return Finding(Verdict.ALIVE, f"{who} exists and is as old as its registration")


def judge_worker(runworker: Finding, executors: Sequence[Finding]) -> Finding:
    """A worker is dead only once its executors are gone too: they are what runs the handlers."""
    survivor = next((found for found in executors if found.verdict != Verdict.DEAD), None)
    if runworker.verdict == Verdict.DEAD and survivor:
        return Finding(Verdict.UNVERIFIED, f"{runworker.evidence}, but its executor {survivor.evidence}")
    return runworker


def is_late(since_heartbeat: float, heartbeat_every: float) -> bool:
    """Whether two heartbeats are missing. The second gets a moment to arrive."""
    return since_heartbeat > 2 * heartbeat_every + 1


def may_take_exclusive(verdict: Verdict, *, stale: bool) -> bool:
    return verdict in (Verdict.DEAD, Verdict.GONE) or (verdict == Verdict.UNKNOWN and stale)


def parse_elapsed(text: str) -> int | None:
    """Seconds from what ``ps`` prints for ``etimes`` (a number) or ``etime`` (``[[dd-]hh:]mm:ss``)."""
    match = re.fullmatch(r"(?:(?:(?:(\d+)-)?(\d+):)?(\d+):)?(\d+)", text.strip())
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return days * 86400 + hours * 3600 + minutes * 60 + seconds
