"""The members of batches: how many stand where, and a page of them.

Only the pending and the failed are read, and only so many. Beyond that they are estimated from evenly spaced ids.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from queueops.models import Batch, Job, Member
from queueops.rules.states import Reason, State
from queueops.rules.workflows import Standing, standing_of
from queueops.store import db
from queueops.store.vendors.base import Vendor

CAP = 10_000  # pending members of one batch that are counted, and as many failed ones
BUDGET = 30_000  # members that the batches of one list share
LEAST = 500  # that each gets all the same
PROBES = 400
WINDOW = 5_000  # members that one page looks at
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
class Tally:
    parts: Counter[Part] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)  # of the dead, by fingerprint
    examples: dict[str, int] = field(default_factory=dict)  # a dead member for each of those
    last_due: int = 0  # of the delayed and retrying members, in microseconds
    estimated: bool = False

    def add(self, state: str, reason: str, cause: str | None, run_after: int, job_id: int, number: int) -> None:
        part = part_of(state, reason, cause)
        self.parts[part] += number
        if part is Part.DEAD and cause:
            self.causes[cause] += number
            self.examples[cause] = max(job_id, self.examples.get(cause, 0))
        if state == State.SCHEDULED and part is not Part.SUSPENDED:
            self.last_due = max(self.last_due, run_after)


class Page(NamedTuple):
    ids: list[int]
    after: int | None  # what to ask for next, if there may be more


def part_of(state: str, reason: str, cause: str | None) -> Part:
    if state == State.SCHEDULED and reason == Reason.SUSPENDED:
        return Part.SUSPENDED
    if state == State.SCHEDULED and cause:
        return Part.RETRYING
    return Part.WAITING if state in (State.SCHEDULED, State.READY, State.BLOCKED) else Part(state)


def tallies(batches: Sequence[Batch]) -> dict[int, Tally]:
    """The parts of each add up to its total."""
    found: dict[int, Tally] = defaultdict(Tally)
    totals = {batch.pk: batch.total for batch in batches}
    keys = [(batch_id, standing.value) for batch_id in totals for standing in (Standing.PENDING, Standing.FAILED)]
    with db.read() as tx:
        lasts = tx.fetch_each(f"SELECT id {_OF} ORDER BY id DESC LIMIT 1", keys)
        last_ids = {key: rows[0][0] for key, rows in zip(keys, lasts, strict=True) if rows}
        large = sum(totals[batch_id] > LEAST for batch_id, _ in last_ids)
        cap = min(max(BUDGET // max(large, 1), LEAST), CAP)
        sql = (
            "SELECT j.state, j.reason, j.cause, MAX(j.run_after) AS due, MAX(j.id) AS latest, COUNT(*) AS size "
            f"FROM (SELECT id {_OF} ORDER BY id LIMIT {cap:d}) m CROSS JOIN {tx.jobs('')} WHERE j.id = m.id "
            "GROUP BY j.state, j.reason, j.cause"
        )
        for (key, last_id), rows in zip(last_ids.items(), tx.fetch_each(sql, list(last_ids)), strict=True):
            for row in rows:
                found[key[0]].add(*row)
            if sum(row[5] for row in rows) >= cap and (reached := max(row[4] for row in rows)) < last_id:
                _add_rest(tx, found[key[0]], *key, range(reached + 1, last_id + 1))
    return {batch.pk: _made_whole(found[batch.pk], batch) for batch in batches}


def _add_rest(tx: Vendor, tally: Tally, batch_id: int, standing: str, ids: range) -> None:
    """Each probe stands for a stretch of ids. Its place in that varies, lest it keep step with a pattern."""
    count = min(PROBES, len(ids))
    stretches = [ids[len(ids) * n // count : len(ids) * (n + 1) // count] for n in range(count)]
    weights = {each[int(n * 0.618034 % 1 * len(each))]: len(each) for n, each in enumerate(stretches)}
    sql = f"SELECT batch_id, state, reason, cause, run_after, id FROM {tx.jobs('')} WHERE id {tx.IN_IDS}"
    for its_batch, state, reason, cause, run_after, job_id in tx.fetch(sql, [tx.ids(weights)]):
        if its_batch == batch_id and standing_of(state) == standing:
            tally.add(state, reason, cause, run_after, job_id, weights[job_id])
    tally.estimated |= count < len(ids)


def _made_whole(tally: Tally, batch: Batch) -> Tally:
    parts = tally.parts
    parts[Part.CANCELLED] += batch.failed_and_pruned
    parts[Part.COMPLETED] = 0
    if (left := batch.total - parts.total()) >= 0:
        parts[Part.COMPLETED] = left
    else:  # An estimate was too high, or a member that failed between two reads was counted in both.
        parts[parts.most_common(1)[0][0]] += left
    return tally


def page(batch_id: int, part: Part | None, size: int, after: int = 0) -> Page:
    """In the members' order. A page is short if it has looked at ``WINDOW`` members without filling."""
    standings = list(Standing) if part is None else [standing_of(part)]
    reach = size + 1 if part in (None, Part.COMPLETED) else WINDOW
    members = db.rows(Member).filter(batch_id=batch_id, id__gt=after).order_by("id").values_list("id", flat=True)
    with db.read():
        ids = sorted({job_id for each in standings for job_id in members.filter(standing=each)[:reach]})[:reach]
        hits: list[int] = []
        for start in range(0, len(ids), LEAST):
            jobs = db.rows(Job).filter(id__in=ids[start : start + LEAST]).values_list("id", "state", "reason", "cause")
            hits += sorted(job[0] for job in jobs if part in (None, part_of(*job[1:])))
            if len(hits) > size:
                return Page(hits[:size], hits[size - 1])
    return Page(hits, ids[-1] if len(ids) == reach else None)
