"""``max_running``: which jobs wait as ``blocked``, and when they are let through.

The claim enforces a limit, under its lock. Everything else here only keeps held jobs off the claim's path.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from queueops.rules.options import Limit
from queueops.rules.states import State
from queueops.store import db
from queueops.store.records import Candidate
from queueops.store.vendors.base import CLAIM_ORDER, Vendor, expect

_LOCKS = 1024  # keys share this many lock rows, so the table needs no pruning
_SWEEP_KEYS = 25


class Crowd:
    """Says, without a lock, whether a due job has enough ahead of it to wait as ``blocked``.

    A wrong ``ready`` is caught by the claim, and a wrong ``blocked`` by ``sweep``.
    """

    def __init__(self, tx: Vendor) -> None:
        self._tx = tx
        self._ahead: dict[tuple[str, str, int], int] = {}

    def state_for(self, limit: Limit | None, queue: str, priority: int) -> State:
        if not limit:
            return State.READY
        line = (limit.key, queue, priority)
        if line not in self._ahead:
            self._ahead[line] = _running(self._tx, limit) + _ready(self._tx, limit, queue, priority)
        self._ahead[line] += 1
        return State.READY if self._ahead[line] <= limit.size else State.BLOCKED


def lock(tx: Vendor, limits: Iterable[Limit]) -> None:
    """Take every lock that a transaction needs at once, in one order, so that workers cannot deadlock."""
    if ids := sorted({zlib.crc32(limit.key.encode()) % _LOCKS for limit in limits}):
        tx.lock(ids)


def block_excess(tx: Vendor, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Block the candidates for which there is no room, and return the others. The caller holds the locks."""
    running = Counter({limit.key: _running(tx, limit) for limit in {job.limit for job in candidates} if limit})
    allowed, excess = [], []
    for job in candidates:
        if limit := job.limit:
            running[limit.key] += 1
            if running[limit.key] > limit.size:
                excess.append(job.id)
                continue
        allowed.append(job)
    move(tx, excess, State.BLOCKED)
    return allowed


def admit(tx: Vendor, limits: Iterable[Limit]) -> int:
    """Make blocked jobs ready wherever there is room. The caller holds the locks."""
    ids = [job_id for limit in limits for job_id in _admissible(tx, limit, tx.SKIP_LOCKED)]
    move(tx, ids, State.READY)
    return len(ids)


def sweep(after: str = "") -> str:
    """Admit what no ending job did, for the next few keys. Returns where to go on, or "" after the last key."""
    with db.read() as tx:
        keys = list(islice(tx.distinct("limited", "blocked", "limit_key", after), _SWEEP_KEYS))
        sql = f"SELECT limit_size FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key = %s"
        limits = [Limit(key, size) for key in keys for (size,) in tx.fetch(f"{sql} ORDER BY queue LIMIT 1", [key])]
        with_room = [limit for limit in limits if _admissible(tx, limit, "")]
    if with_room:
        _admit_now(with_room)
    return keys[-1] if len(keys) == _SWEEP_KEYS else ""


def move(tx: Vendor, ids: Collection[int], state: State) -> None:
    """Move locked jobs between the waiting states, which writes no event."""
    if ids:
        sql = f"UPDATE {tx.jobs('')} SET state = '{state}', changed_at = %s WHERE id {tx.IN_IDS}"
        expect(tx.execute(sql, [tx.now, tx.ids(ids)]), len(ids))


@db.write
def _admit_now(tx: Vendor, limits: list[Limit]) -> None:
    lock(tx, limits)
    if admit(tx, limits):
        tx.notify()


def _admissible(tx: Vendor, limit: Limit, locking: str) -> list[int]:
    # Each queue gets its own share of ready jobs, so that a paused or unserved one cannot sit on the free places.
    ids = []
    for queue in tx.distinct("limited", "blocked", "queue", limit_key=limit.key):
        room = limit.size - _running(tx, limit) - _ready(tx, limit, queue)
        if room > 0:
            sql = (
                f"SELECT id FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key = %s AND queue = %s "
                f"{CLAIM_ORDER} LIMIT %s {locking}"
            )
            ids += [job_id for (job_id,) in tx.fetch(sql, [limit.key, queue, min(room, 1000)])]
    return ids


def _running(tx: Vendor, limit: Limit) -> int:
    return tx.count("limited", "state = 'running' AND limit_key = %s", [limit.key], limit.size)


def _ready(tx: Vendor, limit: Limit, queue: str, priority: int = -100) -> int:
    where = "state = 'ready' AND limit_key = %s AND queue = %s AND priority >= %s"
    return tx.count("limited", where, [limit.key, queue, priority], limit.size)
