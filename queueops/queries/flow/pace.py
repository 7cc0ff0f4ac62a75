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
    """For each group of blocked jobs that has a line or a rate."""
    sizes = {each.group.names: each.count for each in counted if each.group.state is State.BLOCKED}
    if not sizes:
        return {}
    with db.read():
        flowing = [names for names, flows in _oldest(list(sizes), 1).items() if any(f.line or f.rate for f in flows)]
        if not flowing:
            return {}
        held = _oldest(flowing, max(MOST_JOBS // len(flowing), 1))
        paces = {names: Pace(sizes[names]) for names in held}
        _add_rates(paces, held, to_micros(now))
        _add_lines(paces, held, to_micros(now))
    return paces


def _oldest(wanted: list[QueueTask], most: int) -> dict[QueueTask, list[Flow]]:
    with db.read() as tx:
        where = f"state = 'blocked' AND queue = %s AND task = %s ORDER BY changed_at, id LIMIT {most:d}"
        found = tx.fetch_each(f"SELECT flow_json FROM {tx.jobs(groups.INDEX)} WHERE {where}", wanted)
    flows = ([decode(text) if text else Flow() for (text,) in rows] for rows in found)
    return dict(zip(wanted, flows, strict=True))


def _add_rates(paces: Mapping[QueueTask, Pace], held: Mapping[QueueTask, list[Flow]], now: int) -> None:
    waiting: dict[QueueTask, Counter[Rate]] = {
        names: Counter(flow.rate for flow in flows if flow.rate) for names, flows in held.items()
    }
    sharers = Counter(rate.key for counts in waiting.values() for rate in counts)
    for names, counts in waiting.items():
        pace, unread = paces[names], max(paces[names].held - len(held[names]), 0)
        longest = counts.most_common(max(MOST_RATES // len(waiting), 1))
        for rate, count in longest:
            holds_unread = rate.value is None and len(counts) == 1  # With one rate and no rate_by, all jobs have it.
            ahead = count - 1 + (unread if holds_unread else 0)
            pace.least_seconds = max(pace.least_seconds, rates.wait_behind(ahead, rate, now))
            pace.may_be_longer |= sharers[rate.key] > 1 or (unread > 0 and not holds_unread)
        pace.may_be_longer |= len(longest) < len(counts)


def _add_lines(paces: Mapping[QueueTask, Pace], held: Mapping[QueueTask, list[Flow]], now: int) -> None:
    """It starts from the idle heads, since the jobs behind one need not be among those held for longest."""
    in_line = {names: [flow.line for flow in flows if flow.line] for names, flows in held.items()}
    if not any(in_line.values()):
        return
    idle, capped = lines.with_idle_job(now + 1, Place.INDEFINITELY)
    fronts = lines.fronts({*idle, *(each[0] for each in in_line.values() if each)})
    behind = {(names, line) for names, each in in_line.items() for line in each if line in fronts}
    for line, (_, *rest) in fronts.items():
        behind |= {(QueueTask(job.queue, job.task), line) for job in rest if job.state == State.BLOCKED}
    for names, line in behind:
        if pace := paces.get(names):
            head = fronts[line][0]
            pace.stuck |= head.state in STOPPED or head.suspended
            if head.state == State.SCHEDULED and head.run_after > now:
                pace.least_seconds = max(pace.least_seconds, (head.run_after - now) / SECOND)
                pace.may_be_longer = True
    for names, each in in_line.items():
        paces[names].may_be_longer |= capped and bool(each)
