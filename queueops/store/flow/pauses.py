"""The gate of paused tasks, paused tenants and open breakers.

Pausing changes no job, so it is quick however many there are. A claim blocks those that it meets, which takes them off
its path, and sets a timer. Whoever fires that timer lets them through if the pause is over by then.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND, to_micros
from queueops.models import Breaker, Job
from queueops.models.timers import TimerKind
from queueops.rules import pauses
from queueops.rules.flow import GateName, Hold
from queueops.rules.states import State
from queueops.store import db, timers, transitions
from queueops.store.flow import breakers, gates
from queueops.store.flow.gates import backlogs
from queueops.store.flow.gates.backlogs import Backlog
from queueops.store.flow.gates.base import Deployed
from queueops.store.jobs import promotion
from queueops.store.records import Candidate, Change, JobRow
from queueops.store.vendors.base import GATE_ORDER, JOB_COLUMNS, Vendor

_GATE = GateName.PAUSE
_AT_ONCE = 500  # jobs that one transaction blocks in a queue, or lets through
_PROBES_FROM_FIRST = 10_000  # A probe is chosen among so many of the jobs that a breaker holds in a queue.


@dataclass
class Screened:
    passed: list[Candidate]
    probes: dict[int, Breaker] = field(default_factory=dict)  # by the id of the candidate that is to probe it


def screen(tx: Vendor, candidates: Sequence[Candidate], *, any_pause: bool) -> Screened:
    """Block the candidates that must not start. ``any_pause`` is whether some task or tenant may be paused."""
    jobs = [candidate.job for candidate in candidates if any_pause or candidate.job.flow_json]
    held = _held(tx, jobs, any_pause=any_pause)
    if not held:
        return Screened(list(candidates))
    probes = _choose_probes(tx, held)
    held = {job: key for job, key in held.items() if job.id not in probes}
    passed = [candidate for candidate in candidates if candidate.job not in held]
    _block(tx, held)
    moving = {candidate.job.queue for candidate in passed}
    for last_held in {job.queue: job for job in held if job.queue not in moving}.values():
        _block_those_behind(tx, last_held, any_pause=any_pause)
    return Screened(passed, probes)


def _held(tx: Vendor, jobs: Sequence[JobRow], *, any_pause: bool) -> dict[JobRow, str]:
    """The key of what holds each of these jobs, for those that something does. A person's pause comes first."""
    keys_of = {job: pauses.pause_keys(job.task, job.tenant) if any_pause else [] for job in jobs}
    in_force = set(pauses_in_force(tx, {key for keys in keys_of.values() for key in keys}))
    of_breakers = set()
    for job, keys in keys_of.items():
        if target := breakers.target_of(job):
            keys.append(target.key)
            of_breakers.add(target.key)
    if of_breakers:
        in_force |= {key for key, breaker in breakers.read(of_breakers).items() if breaker.opened_at}
    found = {job: next((key for key in keys if key in in_force), None) for job, keys in keys_of.items()}
    return {job: key for job, key in found.items() if key}


def pauses_in_force(tx: Vendor, keys: Collection[str]) -> dict[str, int | None]:
    """When each ends, by its key."""
    if not keys:
        return {}
    key = tx.connection.ops.quote_name("key")
    rows = tx.fetch_among(f"SELECT p.{key}, p.until FROM queueops_jobpause p WHERE p.{key} = %s", keys)
    return {found: until for found, until in rows if until is None or until > tx.now}


def _choose_probes(tx: Vendor, held: Mapping[JobRow, str]) -> dict[int, Breaker]:
    """At most one job for each breaker. The breakers stay locked, so no other claim chooses one as well."""
    keys = set(filter(pauses.is_of_a_breaker, held.values()))
    if not keys:
        return {}
    locked = breakers.lock(tx, keys)
    due = {key: breaker for key, breaker in locked.items() if breaker.opened_at and breakers.may_probe(tx, breaker)}
    probes = {}
    for job, key in held.items():
        if key in due and job.id not in due[key].tried:
            probes[job.id] = due.pop(key)
    return probes


def _block(tx: Vendor, held: Mapping[JobRow, str]) -> None:
    changes = [Change(job, gates.waiting(tx, job, Hold(_GATE.value, key))) for job, key in held.items()]
    transitions.apply(tx, changes)
    timers.set_in(tx, TimerKind.PAUSE, set(held.values()))


def _block_those_behind(tx: Vendor, met: JobRow, *, any_pause: bool) -> None:
    """A claim has met only held jobs in this job's queue. There may be very many, and others wait behind them."""
    from_its_lane = "state = 'ready' AND queue = %s AND priority = %s AND tenant >= %s ORDER BY tenant, run_after, id"
    sql = f"SELECT {JOB_COLUMNS} FROM {tx.jobs('ready')} WHERE {from_its_lane} LIMIT {_AT_ONCE}"
    rows = tx.fetch(sql, [met.queue, met.priority, met.tenant])
    held = _held(tx, list(map(JobRow._make, rows)), any_pause=any_pause)
    locked = tx.lock_jobs([job.id for job in held], wait=False)
    _block(tx, {job: key for job, key in held.items() if locked.get(job.id) == job})


def recheck(tx: Vendor, keys: Collection[str], deployed: Deployed) -> bool:
    """Let through some jobs of each pause that is over, and a probe for each breaker that wants one.

    Returns whether any job has moved.
    """
    in_force = pauses_in_force(tx, keys)
    again_at = {key: until for key, until in in_force.items() if until}
    of_breakers = list(filter(pauses.is_of_a_breaker, keys))
    open_ones = [each for each in breakers.lock(tx, of_breakers).values() if each.opened_at] if of_breakers else []
    jobs = []
    for breaker in open_ones:
        if breakers.may_probe(tx, breaker):
            jobs += _offer_probes(tx, breaker, deployed)
        elif breaker.probe_at and not breaker.probe_id:  # The end of a probe sets the next timer.
            again_at[breaker.key] = to_micros(breaker.probe_at)

    freed = backlogs.of(tx, _GATE, set(keys) - in_force.keys() - {breaker.key for breaker in open_ones})
    share = max(_AT_ONCE // max(len(freed), 1), 1)
    for backlog, locked in backlogs.lock_first(tx, _GATE, dict.fromkeys(freed, share)).items():
        jobs += locked
        again_at[backlog.key] = tx.now if locked else tx.now + timers.WHILE_LOCKED
    timers.set_at(tx, TimerKind.PAUSE, again_at)
    promotion.place(tx, jobs)
    return bool(jobs)


def _offer_probes(tx: Vendor, breaker: Breaker, deployed: Deployed) -> list[JobRow]:
    """Lock a job in each queue, since some queue may be paused or unserved. The first to be claimed probes."""
    held = backlogs.of(tx, _GATE, [breaker.key])
    if not held:
        return []
    timers.set_in(tx, TimerKind.PAUSE, [breaker.key], SECOND)  # in case none of them starts
    tried_tenants = breakers.tried_tenants(breaker)
    fronts = [_lock_of_next_tenant(tx, backlog, tried_tenants) for backlog in held]
    jobs = [job for front in fronts for job in front]
    paused = {job: key for job, key in _held(tx, jobs, any_pause=True).items() if key != breaker.key}
    if paused:  # They cannot probe, and may stand before jobs that can. So they go to wait for their pauses.
        _block(tx, paused)
        timers.set_in(tx, TimerKind.PAUSE, [breaker.key])
        return []
    if jobs and _has_left(jobs[0], breaker, deployed):
        breakers.close(tx, breaker, breakers.ACTOR, f"The task {jobs[0].task} no longer has this breaker.")
        return []
    while jobs and all(job.id in breaker.tried for job in jobs):
        breakers.forget_tried(breaker)
    untried = ([job for job in front if job.id not in breaker.tried] for front in fronts)
    # The job that has failed least is the least likely to be at fault itself, and can best spare an attempt.
    return [min(front, key=lambda job: job.attempts) for front in untried if front]


def _lock_of_next_tenant(tx: Vendor, backlog: Backlog, tried_tenants: Sequence[str]) -> list[JobRow]:
    """The first jobs of the tenant that was tried longest ago. The failures may be one tenant's own."""
    sql = f"SELECT id, tenant {backlogs.held_by(tx, _GATE)} AND queue = %s {GATE_ORDER} LIMIT {_PROBES_FROM_FIRST}"
    ids_of = defaultdict(list)
    for job_id, tenant in tx.fetch(sql, backlog):
        ids_of[tenant].append(job_id)
    last_try = {tenant: position for position, tenant in enumerate(tried_tenants)}
    next_tenant = min(ids_of, key=lambda tenant: last_try.get(tenant, -1), default="")
    ids = ids_of[next_tenant][:_AT_ONCE]
    locked = tx.lock_jobs(ids, wait=False)
    return [locked[job_id] for job_id in ids if job_id in locked and locked[job_id].hold == (_GATE, backlog.key)]


def _has_left(job: JobRow, breaker: Breaker, deployed: Deployed) -> bool:
    """Whether a deploy has taken the breaker from the job's task, so that the job would never count as a probe."""
    task = deployed(job.task)
    if task is None or task.flow_keys.breaker == breaker.name:
        return False
    return db.rows(Job).values_list("backend", flat=True).get(id=job.id) in (None, task.backend)


def sweep(deployed: Deployed) -> Iterator[bool]:
    """As ``promotion.sweep``. Timers leave no job stranded here, short of a change from outside."""
    with db.read() as tx:
        keys = set(tx.distinct("gated", State.BLOCKED, "gate_key", where=f"AND gate = '{_GATE}'"))
        stranded = keys - pauses_in_force(tx, keys).keys() - timers.are_set(tx, TimerKind.PAUSE, keys) if keys else ()
    if stranded:
        yield db.write(recheck)(stranded, deployed)
