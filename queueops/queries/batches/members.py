"""The members of batches: how many stand where, and a page of them.

Only the pending and the failed are read, and only so many. Beyond that they are estimated from evenly spaced ids.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from queueops.models import Batch, Job, Member
from queueops.queries.jobs import running
from queueops.rules.states import State
from queueops.rules.workflows import Standing, standing_of
from queueops.store import db
from queueops.store.vendors.base import Vendor

CAP = 10_000  # pending members of one batch that are counted, and as many failed ones
BUDGET = 30_000  # members that the batches of one list share
LEAST = 500  # members that each batch gets, however many share the budget
PROBES = 400  # jobs that are read for one estimate
_AT_ONCE = 500  # jobs that a page reads in one statement
WINDOW = 5_000  # members that one page looks at
_GOLDEN_RATIO = 0.618034  # its fractional part
_OF = "FROM queueops_member WHERE batch_id = %s AND standing = %s"


class Part(StrEnum):
    """Where a member is, in the order of a progress bar."""

    COMPLETED = auto()
    DEAD = auto()
    CANCELLED = auto()
    QUARANTINED = auto()
    RUNNING = auto()
    RETRYING = auto()
    SUSPENDED = auto()
    WAITING = auto()  # ready, blocked or delayed


@dataclass
class Breakdown:
    parts: Counter[Part] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)  # of the dead and the discarded, by fingerprint
    examples: dict[str, int] = field(default_factory=dict)  # a dead member for each of those
    last_due: int = 0  # of the delayed and retrying members, in microseconds
    estimated: bool = False

    def add(self, state: str, cause: str | None, run_after: int, job_id: int, number: int) -> None:
        part = part_of(state, cause)
        self.parts[part] += number
        if part in (Part.DEAD, Part.CANCELLED) and cause:
            self.causes[cause] += number
            self.examples[cause] = max(job_id, self.examples.get(cause, 0))
        if state == State.SCHEDULED:
            self.last_due = max(self.last_due, run_after)


class MemberPage(NamedTuple):
    ids: list[int]
    after: int | None  # what to ask for next, if there may be more


def part_of(state: str, cause: str | None) -> Part:
    if state == State.SCHEDULED and cause:
        return Part.RETRYING
    return Part.WAITING if state in (State.SCHEDULED, State.READY, State.BLOCKED) else Part(state)


def breakdowns(batches: Sequence[Batch]) -> dict[int, Breakdown]:
    """Where the members of each batch are, by the batch's id. The parts of each add up to its total."""
    found: dict[int, Breakdown] = defaultdict(Breakdown)
    totals = {batch.pk: batch.total for batch in batches}
    keys = [(batch_id, standing.value) for batch_id in totals for standing in (Standing.PENDING, Standing.FAILED)]
    with db.read() as tx:
        lasts = tx.fetch_each(f"SELECT id {_OF} ORDER BY id DESC LIMIT 1", keys)
        last_ids = {}
        for key, rows in zip(keys, lasts, strict=True):
            if rows:
                [(last_id,)] = rows
                last_ids[key] = last_id
        large = sum(1 for batch_id, _ in last_ids if totals[batch_id] > LEAST)
        cap = min(max(BUDGET // max(large, 1), LEAST), CAP)
        sql = (
            "SELECT j.state, j.cause, MAX(j.run_after) AS due, MAX(j.id) AS latest, COUNT(*) AS size "
            f"FROM (SELECT id {_OF} ORDER BY id LIMIT {cap:d}) m CROSS JOIN {tx.jobs('')} WHERE j.id = m.id "
            "GROUP BY j.state, j.cause"
        )
        for (batch_id, standing), rows in zip(last_ids, tx.fetch_each(sql, list(last_ids)), strict=True):
            counted = 0
            reached = 0  # the highest id among those counted
            for state, cause, due, latest, size in rows:
                found[batch_id].add(state, cause, due, latest, size)
                counted += size
                reached = max(reached, latest)
            unread = range(reached + 1, last_ids[batch_id, standing] + 1)
            if counted >= cap and unread:
                _estimate(tx, found[batch_id], batch_id, standing, unread)
    _count_prefetched_as_waiting(found)
    return {batch.pk: _with_completed(found[batch.pk], batch) for batch in batches}


def _count_prefetched_as_waiting(by_batch: dict[int, Breakdown]) -> None:
    if not any(breakdown.parts[Part.RUNNING] for breakdown in by_batch.values()):
        return
    in_slots = Counter(job.batch_id for job in running.read().running)
    for batch_id, breakdown in by_batch.items():
        prefetched = breakdown.parts[Part.RUNNING] - in_slots[batch_id]
        if prefetched > 0:
            breakdown.parts[Part.RUNNING] -= prefetched
            breakdown.parts[Part.WAITING] += prefetched


def _estimate(tx: Vendor, breakdown: Breakdown, batch_id: int, standing: str, ids: range) -> None:
    """Read one job of each stretch of these ids, and count it for the whole stretch.

    The job's place in its stretch varies by the golden ratio, so that a pattern such as "every tenth fails" is no bias.
    """
    count = min(PROBES, len(ids))
    weights = {}  # by the id of each job that is read, the length of its stretch
    for n in range(count):
        start = len(ids) * n // count
        end = len(ids) * (n + 1) // count
        stretch = ids[start:end]
        fraction = (n * _GOLDEN_RATIO) % 1
        job_id = stretch[int(fraction * len(stretch))]
        weights[job_id] = len(stretch)
    sql = f"SELECT batch_id, state, cause, run_after, id FROM {tx.jobs('')} WHERE id {tx.IN_IDS}"
    for its_batch, state, cause, run_after, job_id in tx.fetch(sql, [tx.ids(weights)]):
        if its_batch == batch_id and standing_of(state) == standing:
            breakdown.add(state, cause, run_after, job_id, weights[job_id])
    if count < len(ids):
        breakdown.estimated = True


def _with_completed(breakdown: Breakdown, batch: Batch) -> Breakdown:
    """Fill in the completed members, which are never read: they are what the others leave of the total."""
    parts = breakdown.parts
    parts[Part.CANCELLED] += batch.failed_and_pruned
    parts[Part.COMPLETED] = 0
    left = batch.total - parts.total()
    if left >= 0:
        parts[Part.COMPLETED] = left
    else:  # An estimate was too high, or a member that failed between two reads was counted in both.
        [(largest, _)] = parts.most_common(1)
        parts[largest] += left
    return breakdown


def page(batch_id: int, part: Part | None, size: int, after: int = 0) -> MemberPage:
    """A page of member ids, in order. A page is short if it has looked at ``WINDOW`` members without filling."""
    standings = list(Standing) if part is None else [standing_of(part)]
    reach = size + 1 if part in (None, Part.COMPLETED) else WINDOW
    members = db.rows(Member).filter(batch_id=batch_id, id__gt=after).order_by("id").values_list("id", flat=True)
    with db.read():
        candidates: set[int] = set()
        for standing in standings:
            candidates.update(members.filter(standing=standing)[:reach])
        ids = sorted(candidates)[:reach]
        hits: list[int] = []
        for start in range(0, len(ids), _AT_ONCE):
            jobs = db.rows(Job).filter(id__in=ids[start : start + _AT_ONCE]).values_list("id", "state", "cause")
            hits += sorted(job_id for job_id, state, cause in jobs if part in (None, part_of(state, cause)))
            if len(hits) > size:
                return MemberPage(hits[:size], hits[size - 1])
    return MemberPage(hits, ids[-1] if len(ids) == reach else None)
