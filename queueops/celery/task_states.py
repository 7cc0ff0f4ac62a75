"""What ``AsyncResult`` says of a task: worked out from its job, and from the memo that Celery has left under its id."""

from collections.abc import Collection
from itertools import islice
from typing import Any

from celery import exceptions, states
from kombu.utils import json as kombu_json

from queueops.celery.messages import TASK_ID, Envelope
from queueops.fields import to_micros
from queueops.masking import mask_of
from queueops.models import Job, JobAlias, StoredMemo
from queueops.queries.jobs import job_rows
from queueops.rules.foreign import ERASED, cancel_in_advance
from queueops.rules.states import FINISHED, STOPPED, Reason, State
from queueops.store import db

Meta = dict[str, Any]

FORGOTTEN = ""  # the text of a memo
# What a result says without a memo, and what `AsyncResult` has no way to show.
TOLD_BY_THE_JOB = {"status", "result", "traceback", "children", "date_done", "name", "task_id", "group_id", "parent_id"}
_AT_ONCE = 500
_REVOKED_PART = cancel_in_advance("").part
_COLUMNS = ("task", "state", "reason", "started_at", "changed_at", "progress", "flow_json", "timeout", "result_json")


def read(backend: Any, task_ids: Collection[str]) -> dict[str, Meta]:
    found: dict[str, Meta] = {}
    rest = iter(task_ids)
    while some := list(islice(rest, _AT_ONCE)):
        found |= _read(backend, some)
    return found


def have_been_requeued(job_ids: Collection[int | None]) -> set[int]:
    """Those of these failed jobs whose failure no longer stands."""
    if not any(job_ids):
        return set()
    jobs = db.rows(Job).filter(id__in=[job_id for job_id in job_ids if job_id]).values_list("id", "state")
    return {job_id for job_id, state in jobs if state not in (State.DEAD, State.CANCELLED)}


def exception_for(job: Job) -> Exception:
    """What stands for an ending in which the task itself has raised nothing that Celery saw."""
    if job.state == State.CANCELLED:
        error = exceptions.TaskRevokedError("expired" if job.reason == Reason.EXPIRED else "revoked")
    elif job.reason == Reason.TIMEOUT:
        error = exceptions.TimeLimitExceeded(job.timeout)
    elif job.reason == Reason.UNKNOWN_TASK:
        error = exceptions.NotRegistered(job.task)
    else:
        is_cut_off = job.reason in (Reason.CRASHED, Reason.INTERRUPTED, Reason.UNCERTAIN, Reason.RESTORED)
        kind = exceptions.WorkerLostError if is_cut_off else exceptions.TaskError
        error = kind(f"Job {job.id} is {job.state}. {mask_of(job).text(job_rows.failure_note(job))}".rstrip())
    assert isinstance(error, Exception)
    return error


def _read(backend: Any, task_ids: list[str]) -> dict[str, Meta]:
    # The jobs first: a memo commits with its job's change, so none that belongs to what was read can be missed.
    aliases = db.rows(JobAlias).filter(kind=TASK_ID, name__in=task_ids).order_by("id")
    latest = dict(aliases.values_list("name", "job_id"))
    by_id = db.rows(Job).only(*_COLUMNS).in_bulk(list(latest.values()))
    jobs = {name: by_id[job_id] for name, job_id in latest.items() if job_id in by_id}

    memo_names = {name: name for name in task_ids}
    for name, job in jobs.items():
        if job.flow and job.flow.unique:  # It runs the last of the messages that were merged into it.
            its_ids = db.rows(JobAlias).filter(job_id=job.id, kind=TASK_ID).order_by("-id")
            memo_names[name] = its_ids.values_list("name", flat=True).first() or name
    rows = list(db.rows(StoredMemo).filter(name__in=set(memo_names.values()), part__in=["", _REVOKED_PART]))
    revoked = {row.name for row in rows if row.part}
    stored = _still_standing(backend, [row for row in rows if not row.part])

    found = {}
    for name in task_ids:
        memo, said = stored.get(memo_names[name], (None, None))
        if name in jobs:
            meta = _of_job(backend, jobs[name], memo, said)
        elif name in revoked and not said:
            meta = _meta(states.REVOKED, exceptions.TaskRevokedError("revoked"))
        else:
            meta = said
        found[name] = (meta or _meta(states.PENDING)) | {"task_id": name}
    return found


def _still_standing(backend: Any, memos: list[StoredMemo]) -> dict[str, tuple[StoredMemo, Meta | None]]:
    """By name, each memo with what it says. A failure is left out once the job that it stems from is requeued."""
    found = {}
    failures = {}
    for memo in memos:
        said = _said_by(backend, memo)
        found[memo.name] = memo, said
        if said and said["status"] in states.PROPAGATE_STATES:
            failures[memo.name] = memo.job_id
    requeued = have_been_requeued(failures.values())
    return {name: pair for name, pair in found.items() if failures.get(name) not in requeued}


def _said_by(backend: Any, memo: StoredMemo) -> Meta | None:
    if memo.text == FORGOTTEN:
        return None
    if memo.text == ERASED:
        return _meta(states.REVOKED, exceptions.TaskRevokedError("A job that it waited for has been deleted."))
    return dict(backend.meta_from_decoded(backend.from_text(memo.text)))


def _of_job(backend: Any, job: Job, memo: StoredMemo | None, said: Meta | None) -> Meta | None:
    """None means that it is pending."""
    is_own = memo is not None and memo.job_id == job.id
    is_recent = memo is not None and to_micros(memo.at) >= to_micros(job.changed_at)
    is_final = said is not None and said["status"] in states.READY_STATES
    if job.state not in (*FINISHED, *STOPPED):
        progress = job.progress if job.state == State.RUNNING else None
        if progress and "celery" in progress and not is_recent:
            return dict(backend.meta_from_decoded(backend.from_text(progress["celery"])))
        is_of_an_earlier_job = is_final and memo is not None and memo.job_id is not None and not is_own
        return None if is_of_an_earlier_job else said

    is_forgotten = is_recent and said is None
    is_own_failure = is_own and is_final and job.state in (State.DEAD, State.CANCELLED)
    if is_forgotten or (is_recent and is_final) or is_own_failure:
        return said
    if job.reason == Reason.DISCARDED or (job.result_json in (None, "null") and _ignores_its_result(job)):
        return said
    if job.state == State.COMPLETED:
        meta = _meta(states.SUCCESS, kombu_json.loads(job.result_json or "null"))
    else:
        meta = _meta(states.REVOKED if job.state == State.CANCELLED else states.FAILURE, exception_for(job))
    return meta | {"date_done": job.changed_at, "name": job.task}


def _ignores_its_result(job: Job) -> bool:
    try:
        return bool(Envelope.decode(job.envelope or "").headers.get("ignore_result"))
    except Exception:  # It may be dead of that.
        return False


def _meta(status: str, result: Any = None) -> Meta:
    return {"status": status, "result": result, "traceback": None, "children": []}
