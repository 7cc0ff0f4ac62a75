"""How far a job's ``context.iterate`` has come, and the forms that pause and resume it."""

from dataclasses import dataclass
from datetime import datetime

from django.http import HttpRequest

from queueops.dashboard.shell.access import action, actor
from queueops.dashboard.shell.forms import NoteForm, Refusal, SeenForm, cleaned
from queueops.display.jobs import iterations
from queueops.display.jobs.shown import ShownJob
from queueops.queries.jobs.iterations import Iteration
from queueops.store.operator import iteration_pauses


@dataclass(frozen=True)
class Card:
    name: str
    source: str
    done: int
    total: int
    amount: str
    note: str  # the handler's, beside its progress
    pace: str
    time_left: str
    advanced_at: datetime | None
    is_under_way: bool
    pause_id: int | None  # of the request, while it stands


def card_of(iteration: Iteration, job: ShownJob) -> Card:
    return Card(
        name=job.step(iteration.step).name,
        source=iteration.cursor.source,
        done=iteration.cursor.done,
        total=iteration.total,
        amount=iterations.done(iteration),
        note=job.progress["note"] if job.progress and not iteration.step.finished_at else "",
        pace=iterations.pace(iteration),
        time_left=iterations.time_left(iteration),
        advanced_at=iteration.advanced_at,
        is_under_way=iteration.is_under_way,
        pause_id=iteration.pause.pk if iteration.pause else None,
    )


@action
def pause(request: HttpRequest, job_id: int) -> str:
    if not iteration_pauses.pause(job_id, actor=actor(request), **cleaned(NoteForm(request.POST))):
        raise Refusal(f"Job {job_id} has been paused already.")
    return f"Job {job_id} starts no further chunk until it is resumed."


@action
def resume(request: HttpRequest, job_id: int) -> str:
    if not iteration_pauses.resume(job_id, actor=actor(request), **cleaned(SeenForm(request.POST))):
        raise Refusal(f"Job {job_id} is no longer paused.")
    return f"Resumed job {job_id}. It goes on from its cursor."
