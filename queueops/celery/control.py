"""Celery's remote control, as far as it has a meaning here."""

from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

from celery.utils.functional import maybe_list

from queueops.celery.messages import TASK_ID
from queueops.store import declarations
from queueops.store.foreign import sending

# Celery revokes the body of a chord that has failed. That must not stand, since a requeue can still let it run.
ignoring_revokes = ContextVar("queueops_celery_ignoring_revokes", default=False)


def carry_out(command: str, arguments: Mapping[str, Any], destination: Collection[str] | None) -> dict[str, Any]:
    """Returns each live worker's answer, by its name."""
    if command == "revoke":
        names = [str(task_id) for task_id in maybe_list(arguments["task_id"])]
        if not ignoring_revokes.get():
            sending.cancel(TASK_ID, names, stop_running=bool(arguments.get("terminate")), actor="Celery's revoke")
        answer = {"ok": f"tasks {', '.join(names)} flagged as revoked"}
    elif command == "ping":
        answer = {"ok": "pong"}
    else:
        raise NotImplementedError(
            f"queueops:// has no {command!r}; of Celery's remote control it has only revoke and ping. "
            "The dashboard and `manage.py queueops status` show workers and jobs."
        )
    workers = {f"celery@{each.worker.host}" for each in declarations.of_live_workers()}
    return {name: answer for name in workers if not destination or name in destination}
