"""Store what commits together with the outcome of a foreign job's attempt."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from queueops.fields import to_micros
from queueops.models import JobGroup, StoredMemo
from queueops.rules.foreign import Arrival, Resend, Sequel
from queueops.store import db, transitions
from queueops.store.foreign import groups, memos, sending
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor


def apply(tx: Vendor, changes: Sequence[Change], sequels: Sequence[Sequel | None]) -> None:
    """Apply the changes that end some attempts, each with its sequel if the job gets the state that this expects."""
    completed = []
    kept = {}
    for change, sequel in zip(changes, sequels, strict=True):
        if sequel and sequel.state == change.values["state"]:
            kept[change.job.id] = sequel
            if sequel.resend:
                change = _with_resend(change, sequel.resend)
        completed.append(change)
    tx.without_end_hook.update(kept)
    transitions.apply(tx, completed)
    tx.without_end_hook.difference_update(kept)
    _store(tx, kept)


@db.write
def store_alone(tx: Vendor, sequel: Sequel) -> None:
    """For what the library says outside any attempt."""
    _store(tx, {0: sequel})


def _with_resend(change: Change, resend: Resend) -> Change:
    request = resend.request
    assert request.foreign
    values: dict[str, Any] = {
        **change.values,
        "payload": request.payload,
        "meta_json": request.meta,
        "envelope": request.foreign.envelope,
        "on_end": request.foreign.on_end.encoded() if request.foreign.on_end else None,
        "queue": request.queue,
        "priority": request.priority,
        "timeout": request.policy.timeout,
        "has_own_timeout": request.foreign.has_own_timeout,
        "max_attempts": resend.max_attempts,
    }
    if resend.expires:
        values["expires_at"] = to_micros(resend.expires)
    event = change.event and change.event._replace(note=f"{change.event.note} {resend.note}".strip())
    return Change(change.job, values, event)


def _store(tx: Vendor, sequels: Mapping[int, Sequel]) -> None:
    memos.put(tx, [memo for sequel in sequels.values() for memo in sequel.memos])
    groups.close(tx, [sequel.closes for sequel in sequels.values() if sequel.closes])
    resent = {}
    for job_id, sequel in sequels.items():
        if sequel.requests:
            sending.insert(tx, sequel.requests, note=f"It follows from job {job_id}." if job_id else "")
        foreign = sequel.resend.request.foreign if sequel.resend else None
        if foreign and foreign.aliases:
            resent[foreign.aliases[0].name] = job_id
    sending.carry_out_advance_cancels(tx, resent)
    _count(tx, [arrival for sequel in sequels.values() for arrival in sequel.arrivals])


def _count(tx: Vendor, arrivals: Sequence[Arrival]) -> None:
    """Store the results, and enqueue the closer of each group that lacks none."""
    by_group = defaultdict(list)
    for arrival in arrivals:
        by_group[arrival.memo.key.name].append(arrival)
    if not by_group:
        return
    for name, group in groups.lock(tx, by_group).items():
        parts = {arrival.memo.key.part for arrival in by_group[name]}
        # A locking read, which sees what was committed before the group's lock even under REPEATABLE READ.
        earlier = db.rows(StoredMemo).select_for_update().filter(name=name, part__in=parts).values_list("id")
        arrived = group.arrived + len(parts) - len(earlier)
        memos.put(tx, [arrival.memo for arrival in by_group[name]])
        closer_id = None
        if group.size is not None and arrived >= group.size + group.added:
            [closer_id] = sending.insert(tx, [by_group[name][-1].closer], note="Its group's results are in.")
        tx.update(JobGroup, {group.pk: {"arrived": arrived, "closer_id": closer_id}})
