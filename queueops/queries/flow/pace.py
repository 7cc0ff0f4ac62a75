"""How lines and rates slow the draining of a task's backlog, judged by the jobs that it has held for longest."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from queueops.fields import SECOND, to_micros
from queueops.models import Place
from queueops.queries.figures import groups
from queueops.queries.figures.counts import GroupCount
from queueops.queries.figures.groups import QueueTask
from queueops.queries.flow import lines, rates
from queueops.rules.flow import Flow, Rate, decode
from queueops.rules.states import STOPPED, State
from queueops.store import db

# One read looks at no more than these, which all the queues and tasks share.
MOST_JOBS = 2_000
MOST_RATES = 20  # Each value of rate_by counts as one.


@dataclass
class Pace:
    held: int  # blocked jobs
    stuck: bool = False  # Some of them are behind a head that needs a person.
    least_seconds: float = 0  # until the last of them can start
    may_be_longer: bool = False  # Something that holds them has been left out of `least_seconds`.


def read(counted: Iterable[GroupCount], now: datetime) -> dict[QueueTask, Pace]:
    """The pace of each group of blocked jobs that has a line or a rate."""
    sizes = {each.group.names: each.count for each in counted if each.group.state is State.BLOCKED}
    if not sizes:
        return {}
    with db.read():
        flowing = []
        for names, flows in _oldest(list(sizes), 1).items():
            if any(flow.line or flow.rate for flow in flows):
                flowing.append(names)
        if not flowing:
            return {}
        held = _oldest(flowing, max(MOST_JOBS // len(flowing), 1))
        paces = {names: Pace(sizes[names]) for names in held}
        _add_rates(paces, held, to_micros(now))
        _add_lines(paces, held, to_micros(now))
    return paces


def _oldest(wanted: list[QueueTask], most: int) -> dict[QueueTask, list[Flow]]:
    """For each queue and task, the flows of the jobs that have been blocked for longest."""
    with db.read() as tx:
        where = f"state = 'blocked' AND queue = %s AND task = %s ORDER BY changed_at, id LIMIT {most:d}"
        found = tx.fetch_each(f"SELECT flow_json FROM {tx.jobs(groups.INDEX)} WHERE {where}", wanted)
    flows = {}
    for names, rows in zip(wanted, found, strict=True):
        flows[names] = [decode(text) if text else Flow() for (text,) in rows]
    return flows


def _add_rates(paces: Mapping[QueueTask, Pace], held: Mapping[QueueTask, list[Flow]], now: int) -> None:
    waiting: dict[QueueTask, Counter[Rate]] = {
        names: Counter(flow.rate for flow in flows if flow.rate) for names, flows in held.items()
    }
    sharers = Counter(rate.key for counts in waiting.values() for rate in counts)
    for names, counts in waiting.items():
        pace = paces[names]
        unread = max(pace.held - len(held[names]), 0)
        longest = counts.most_common(max(MOST_RATES // len(waiting), 1))
        for rate, count in longest:
            ahead = count - 1
            if rate.value is None and len(counts) == 1:  # With one rate and no rate_by, all jobs have it.
                ahead += unread
            elif unread:
                pace.may_be_longer = True
            pace.least_seconds = max(pace.least_seconds, rates.wait_behind(ahead, rate, now))
            if sharers[rate.key] > 1:
                pace.may_be_longer = True
        if len(longest) < len(counts):
            pace.may_be_longer = True


def _add_lines(paces: Mapping[QueueTask, Pace], held: Mapping[QueueTask, list[Flow]], now: int) -> None:
    """Add to each pace what the heads of its lines do to it.

    The search starts from the idle heads, since the jobs behind one need not be among those held for longest.
    """
    in_line = {}
    for names, flows in held.items():
        in_line[names] = [flow.line for flow in flows if flow.line]
    if not any(in_line.values()):
        return
    idle, capped = lines.with_idle_job(now + 1, Place.INDEFINITELY)
    oldest_lines = [line_names[0] for line_names in in_line.values() if line_names]
    fronts = lines.fronts({*idle, *oldest_lines})
    for names, line in _held_in_lines(in_line, fronts):
        if names in paces:
            _add_head(paces[names], fronts[line][0], now)
    for names, line_names in in_line.items():
        if capped and line_names:
            paces[names].may_be_longer = True


def _held_in_lines(
    in_line: Mapping[QueueTask, list[str]], fronts: Mapping[str, list[lines.FrontJob]]
) -> set[tuple[QueueTask, str]]:
    """Each queue and task, paired with each line of ``fronts`` in which it has a blocked job."""
    found = set()
    for names, line_names in in_line.items():
        found |= {(names, line) for line in line_names if line in fronts}
    for line, (_head, *rest) in fronts.items():
        found |= {(QueueTask(job.queue, job.task), line) for job in rest if job.state == State.BLOCKED}
    return found


def _add_head(pace: Pace, head: lines.FrontJob, now: int) -> None:
    if head.state in STOPPED or head.suspended:
        pace.stuck = True
    if head.state == State.SCHEDULED and head.run_after > now:
        pace.least_seconds = max(pace.least_seconds, (head.run_after - now) / SECOND)
        pace.may_be_longer = True
