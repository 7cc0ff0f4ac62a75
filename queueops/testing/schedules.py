"""Fire a schedule without waiting for its time."""

from typing import Any

from queueops import registry
from queueops.api import get_task
from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.recurring.definitions import tick_of
from queueops.rules.declarations import DjangoTask
from queueops.rules.schedules import timing
from queueops.store import db
from queueops.store.schedules import declared_schedules, schedule_rows, ticks


def tick(schedule: str | Task[..., Any] | DjangoTask[..., Any]) -> Job | None:
    """Do what a worker does when a schedule is due: give a stored one's name, or a task that recurs, or its name.

    Returns the new job, or None if the schedule is paused or `overlap="skip"` dropped the tick. A tick that is
    refused raises `InvalidJob`.
    """
    is_a_tasks_name = (
        isinstance(schedule, str) and not schedule_rows.find(schedule, stored=True) and registry.find(schedule)
    )
    if is_a_tasks_name or not isinstance(schedule, str):
        schedule = get_task(schedule)
    name, stored = (schedule.name, False) if isinstance(schedule, Task) else (schedule, True)
    if isinstance(schedule, Task) and (declared := timing.of(schedule.options)):
        declared_schedules.declare({name: declared})
    if (before := schedule_rows.find(name, stored=stored)) is None:
        raise AssertionError(str(schedule_rows.missing(name, stored=stored)))
    if (task := registry.find(before.task)) is None:
        raise InvalidJob(f"The schedule {name} runs {before.task}, and there is no such task.")
    ticks.make_due(before)
    due = [tick_of(row, task) for row in ticks.due().filter(pk=before.pk)]
    for done in ticks.fire(due, "queueops.testing"):
        if done.request is None:
            raise InvalidJob(done.error)
    job_id = schedule_rows.row_of(before).get().last_job_id
    return db.rows(Job).get(pk=job_id) if job_id and job_id != before.last_job_id else None
