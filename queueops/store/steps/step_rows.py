"""Read and write the rows of steps, many at a time. Their jobs are locked."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from queueops.models import Step
from queueops.rules.states import WAITING
from queueops.rules.workflows import StepKind
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor


class StepRow(NamedTuple):
    id: int  # 0 until it is stored
    job_id: int
    name: str
    token: int
    worker: str
    started_at: int
    finished_at: int | None = None
    result_json: str | None = None
    owner_left: bool = False
    has_check: bool | None = None
    kind: str | None = None
    until: int | None = None
    batch_id: int | None = None
    failure: str | None = None
    call_json: str | None = None
    paused_at: int | None = None

    @property
    def came_early(self) -> bool:
        """Whether the step is a sent value that no attempt has asked for yet."""
        return self.kind == StepKind.RECEIVE and not self.worker


StepKey = tuple[int, str]  # a job's id and the step's name
_NAMES = ", ".join(f"s.{name}" for name in StepRow._fields)
_COLUMNS = f"SELECT {_NAMES} FROM queueops_step s"
_SMALL = 1000  # characters
_FIXED = ("id", "job_id", "name", "kind", "until", "batch_id")


def of_jobs(tx: Vendor, job_ids: Collection[int]) -> list[StepRow]:
    return _read(tx, f"{_COLUMNS} WHERE job_id {tx.IN_IDS}", job_ids)


def without_large_results(tx: Vendor, job_ids: Collection[int]) -> list[tuple[StepRow, int]]:
    """Each step, in the order of their ids, with the size of its result if that is left out, and otherwise 0."""
    is_large = f"LENGTH(s.result_json) > {_SMALL}"
    columns = _NAMES.replace("s.result_json", f"CASE WHEN {is_large} THEN NULL ELSE s.result_json END")
    size = f"CASE WHEN {is_large} THEN LENGTH(s.result_json) ELSE 0 END"
    sql = f"SELECT {size}, {columns} FROM queueops_step s WHERE job_id {tx.IN_IDS}"
    return sorted((StepRow._make(row), left_out) for left_out, *row in tx.fetch(sql, [tx.ids(job_ids)]))


def of_one_job(tx: Vendor, job_id: int, names: Sequence[str]) -> list[StepRow]:
    places = ", ".join(["%s"] * len(names))
    rows = tx.fetch(f"{_COLUMNS} WHERE job_id = %s AND name IN ({places})", [job_id, *names])
    return list(map(StepRow._make, rows))


def left_open(tx: Vendor, job_ids: Collection[int]) -> list[StepRow]:
    """The side effects that have started and not finished."""
    if not job_ids:
        return []
    return _read(tx, f"{_COLUMNS} WHERE job_id {tx.IN_IDS} AND finished_at IS NULL AND kind IS NULL", job_ids)


def _read(tx: Vendor, sql: str, job_ids: Collection[int]) -> list[StepRow]:
    """The steps that ``sql`` selects for these jobs, in the order of their ids."""
    rows = tx.fetch(sql, [tx.ids(job_ids)])
    return sorted(map(StepRow._make, rows))


def awaiting_check(tx: Vendor, jobs: Sequence[JobRow]) -> set[int]:
    """The ids of the waiting jobs that have an open step. If no next attempt checks it, a person must."""
    have_run = [job.id for job in jobs if job.state in WAITING and (job.attempts or job.worker)]
    return {step.job_id for step in left_open(tx, have_run)}


def named(tx: Vendor, keys: Collection[StepKey], locking: str = "") -> dict[StepKey, StepRow]:
    found = tx.fetch_each(f"{_COLUMNS} WHERE job_id = %s AND name = %s {locking}", list(keys))
    return {key: StepRow._make(rows[0]) for key, rows in zip(keys, found, strict=True) if rows}


def count_limited(tx: Vendor, job_ids: Collection[int]) -> dict[int, int]:
    """For each job, how many of its steps count against its limit."""
    if not job_ids:
        return {}
    sql = f"SELECT job_id, COUNT(*) FROM queueops_step WHERE job_id {tx.IN_IDS} AND kind IS NOT NULL GROUP BY job_id"
    counts = dict(tx.fetch(sql, [tx.ids(job_ids)]))
    return dict.fromkeys(job_ids, 0) | counts


def add(tx: Vendor, steps: Sequence[StepRow]) -> None:
    columns = {}
    for name in StepRow._fields:
        if name != "id":
            columns[name] = [getattr(step, name) for step in steps]
    tx.add(Step, columns)


def update(tx: Vendor, steps: Sequence[StepRow]) -> None:
    changing = [name for name in StepRow._fields if name not in _FIXED]
    rows = {}
    for step in steps:
        rows[step.id] = {name: getattr(step, name) for name in changing}
    tx.update(Step, rows)
