"""Celery's remote control, as far as it has a meaning here. The database answers for the workers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from celery.utils.functional import maybe_list
from django.db.models import Q, QuerySet

from queueops.celery.messages import TASK_ID, Envelope
from queueops.fields import SECOND, to_micros
from queueops.models import Job, JobAlias
from queueops.queries.figures import groups
from queueops.rules.served_queues import is_glob
from queueops.rules.states import WAITING, State
from queueops.store import db, declarations
from queueops.store.declarations import Declaration
from queueops.store.foreign import sending

# Celery revokes the body of a chord that has failed. That must not stand, since a requeue can still let it run.
ignoring_revokes = ContextVar("queueops_celery_ignoring_revokes", default=False)


def carry_out(app: Any, command: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the answer of each host that has a live worker, by the name that a Celery worker would have there."""
    if command not in _ANSWERS:
        raise NotImplementedError(
            f"queueops:// has no {command!r}; of Celery's remote control it has {', '.join(_ANSWERS)}. "
            "For the rest, use the dashboard or `manage.py queueops`."
        )
    if command == "revoke" and not ignoring_revokes.get():
        names = [str(task_id) for task_id in maybe_list(arguments["task_id"])]
        sending.cancel(TASK_ID, names, stop_running=bool(arguments.get("terminate")), actor="Celery's revoke")

    hosts: dict[str, _Host] = {}
    for each in declarations.of_live_workers():
        name = f"celery@{each.worker.host}"
        hosts.setdefault(name, _Host(app, name, is_first=not hosts)).workers.append(each)
    return {name: _ANSWERS[command](host, arguments) for name, host in hosts.items()}


class _Host:
    """A job that waits is with no worker. So that it is listed once, the first host answers for them all."""

    def __init__(self, app: Any, name: str, *, is_first: bool) -> None:
        self._app = app
        self.workers: list[Declaration] = []
        self._name = name
        self._is_first = is_first

    def active(self, _: object) -> list[dict[str, Any]]:
        return [self._described(job) for job in self._jobs(State.RUNNING)]

    def reserved(self, _: object) -> list[dict[str, Any]]:
        return [self._described(job) for job in self._jobs(State.READY, State.BLOCKED)]

    def scheduled(self, _: object) -> list[dict[str, Any]]:
        return [
            {"eta": job.run_after.isoformat(), "priority": job.priority, "request": self._described(job)}
            for job in self._jobs(State.SCHEDULED)
        ]

    def query_task(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        asked = db.rows(JobAlias).filter(kind=TASK_ID, name__in=list(map(str, maybe_list(arguments["ids"]))))
        found = {}
        for job in self._jobs(State.RUNNING, *WAITING).filter(id__in=asked.values("job_id")):
            described = self._described(job)
            found[described["id"]] = ["active" if job.state == State.RUNNING else "reserved", described]
        return found

    def registered(self, _: object) -> list[str]:
        tasks = {name for each in self.workers for name, options in each.tasks.items() if "library" in options}
        return sorted(name for name in tasks if not name.startswith(("celery.", "queueops.")))

    def active_queues(self, _: object) -> list[dict[str, Any]]:
        """Of those that a worker, Celery or the database names."""
        workers = [each.worker for each in self.workers]
        names = {name for worker in workers for name in worker.queues if not is_glob(name)}
        names.update(self._app.amqp.queues, (group.queue for group in groups.find(list(State))))
        served = [name for name in sorted(names) if any(worker.serves(name) for worker in workers)]
        return [{"name": name, "routing_key": name} for name in served]

    def stats(self, _: object) -> dict[str, Any]:
        workers = [each.worker for each in self.workers]
        pool = {
            "max-concurrency": sum(worker.slots for worker in workers),
            "processes": [pid for worker in workers for pid, _started in worker.executors],
        }
        oldest = workers[-1]
        uptime = (db.vendor().now - to_micros(oldest.started_at)) // SECOND
        return {"pid": oldest.pid, "uptime": uptime, "pool": pool, "total": {}}

    def _jobs(self, *states: State) -> QuerySet[Job]:
        its_own = Q(state=State.RUNNING, worker__in=[each.worker.id for each in self.workers])
        if self._is_first:
            its_own |= Q(state__in=WAITING)
        return db.rows(Job).filter(its_own, state__in=states, envelope__isnull=False).order_by("id")

    def _described(self, job: Job) -> dict[str, Any]:
        task_id = None
        with suppress(Exception):  # One damaged job must not hide the others.
            task_id = Envelope.decode(job.envelope or "").id
        is_running = job.state == State.RUNNING
        return {
            "id": task_id,
            "name": job.task,
            "type": job.task,
            "args": job.args,
            "kwargs": dict(job.kwargs),
            "hostname": self._name,
            "time_start": job.started_at.timestamp() if is_running and job.started_at else None,
            "acknowledged": is_running,
            "delivery_info": {"exchange": "", "routing_key": job.queue, "priority": abs(job.priority)},
            "worker_pid": None,
        }


_ANSWERS: dict[str, Callable[[_Host, Any], Any]] = {
    "revoke": lambda *_: {"ok": "revoked"},
    "ping": lambda *_: {"ok": "pong"},
    "active": _Host.active,
    "reserved": _Host.reserved,
    "scheduled": _Host.scheduled,
    "query_task": _Host.query_task,
    "registered": _Host.registered,
    "active_queues": _Host.active_queues,
    "stats": _Host.stats,
}
