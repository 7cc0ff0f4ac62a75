"""Read all that earlier attempts have stored of a job's steps, for an attempt that runs the handler again.

The rows say how each step ended. The events say in which order, and which steps have failed and left no row.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from queueops.rules.states import Kind
from queueops.rules.step_calls import StepCall
from queueops.rules.workflows import THEN, StepKind
from queueops.store.records import Permit, StepRecord, StepReply, StoredStep
from queueops.store.steps import step_rows
from queueops.store.steps.step_play import reply_of
from queueops.store.steps.step_rows import StepRow
from queueops.store.vendors.base import Vendor

_STARTS = (Kind.STEP_STARTED, Kind.CHECKPOINT, Kind.BATCH_STORED)
_ENDS = (Kind.STEP_FINISHED, Kind.STEP_FAILED, Kind.CHECKPOINT, Kind.VALUE_SENT, Kind.WAIT_ENDED)
_ANSWERS = (Kind.STEP_CHECKED, Kind.STEP_ANSWERED)


class _Event(NamedTuple):
    id: int
    kind: str
    step: str


def read(tx: Vendor, job_ids: Collection[int]) -> dict[int, StepRecord]:
    if not job_ids:
        return {}
    rows = defaultdict(list)
    events = defaultdict(list)
    left_out: dict[int, dict[str, int]] = defaultdict(dict)
    for row, size in step_rows.without_large_results(tx, job_ids):
        if row.name != THEN and not row.came_early:
            rows[row.job_id].append(row)
            if size:
                left_out[row.job_id][row.name] = size
    sql = f"SELECT job_id, id, kind, step FROM queueops_event WHERE job_id {tx.IN_IDS} AND step != ''"
    for job_id, *columns in tx.fetch(sql, [tx.ids(job_ids)]):
        events[job_id].append(_Event(*columns))
    return {job_id: _record(rows[job_id], sorted(events[job_id]), left_out[job_id]) for job_id in job_ids}


def results_of(rows: Iterable[StepRow]) -> StepReply:
    """The reply to an attempt that has asked for the results of these steps."""
    return StepReply(Permit.OK, recalled={row.name: reply_of(row) for row in rows if row.finished_at})


def _record(rows: Sequence[StepRow], events: Sequence[_Event], left_out: Mapping[str, int]) -> StepRecord:
    started, ended = _positions(events)
    steps = []
    for row in rows:
        is_finished = row.finished_at is not None
        has_reply = (is_finished or row.batch_id is not None) and row.name not in left_out
        has_end = is_finished and not _was_sent_early(row)
        steps.append(
            StoredStep(
                name=row.name,
                kind=row.kind,
                call=StepCall.decoded(row.call_json),
                is_finished=is_finished,
                reply=reply_of(row) if has_reply else None,
                started=started.get(row.name, ended.get(row.name, 0)),
                ended=ended.get(row.name) if has_end else None,
            )
        )
    tried = {event.step for event in events if event.kind != Kind.VALUE_SENT}
    tried |= {step.call.inside for step in steps if step.call.inside}
    return StepRecord(steps, frozenset(tried), left_out)


def _positions(events: Sequence[_Event]) -> tuple[dict[str, int], dict[str, int]]:
    """By step, the ids of the events with which it last started, and ended."""
    started: dict[str, int] = {}
    ended: dict[str, int] = {}
    for event in events:
        is_first_suspension = event.kind == Kind.SUSPENDED and event.step not in started
        if event.kind in _STARTS or is_first_suspension:
            started[event.step] = event.id
        if event.kind in _STARTS:
            ended.pop(event.step, None)
        if event.kind in _ENDS:
            ended[event.step] = event.id
        elif event.kind in _ANSWERS:  # A later answer only corrects the result.
            ended.setdefault(event.step, event.id)
    return started, ended


def _was_sent_early(row: StepRow) -> bool:
    """Whether the sender made the row. If so, the event says nothing of when the handler got the value."""
    return row.kind == StepKind.RECEIVE and row.started_at == row.finished_at
