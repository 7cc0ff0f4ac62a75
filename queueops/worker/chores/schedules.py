"""The chore that fires schedules."""

import random
import time
from collections.abc import Callable, Iterator

from django.db.models import Q, QuerySet

from queueops import registry
from queueops.conf import config, our_backends
from queueops.exceptions import InvalidJob
from queueops.fields import SECOND, to_micros
from queueops.models import Schedule
from queueops.models.schedules import Refused
from queueops.recurring.definitions import tick_of
from queueops.rules.schedules import timing
from queueops.store import db, declarations
from queueops.store.schedules import declared_schedules, ticks
from queueops.store.schedules.ticks import Tick
from queueops.worker.chores import key_functions
from queueops.worker.chores.maintenance import Unable
from queueops.worker.log import logger


class Scheduler:
    EVERY = timing.SHORTEST / 2  # seconds between rounds, so that a round which is a little late loses no tick

    def __init__(self, worker_id: Callable[[], str]) -> None:
        self._worker_id = worker_id
        self._tasks = {task.name: task for task in registry.all_tasks()}
        self._timings = {}
        for name, task in self._tasks.items():
            if when := timing.of(task.options):
                self._timings[name] = when
        self._without = self._tasks.keys() - self._timings.keys()
        self._declare_at = 0.0
        self._sought: set[str] = set()  # names that have been looked for among the tasks of django.tasks

    def round(self) -> Iterator[bool | Unable]:
        is_any_due = ticks.any_due()
        is_declared_due = is_any_due and ticks.due().filter(stored=False).exists()
        # The schedules are declared again and again, because what is right changes as other workers come and go.
        if is_declared_due or time.monotonic() >= self._declare_at:
            began = time.monotonic()
            if not declared_schedules.declare(self._timings, self._without, self._worker_id()):
                return
            self._declare_at = began + 1.5 * self.EVERY
        if is_declared_due:
            yield from self._fire(ticks.due().filter(stored=False, task__in=list(self._timings)), self._tick_of)
        if is_any_due:
            yield from self._fire_stored()

    def _fire_stored(self) -> Iterator[bool | Unable]:
        rows = ticks.due().filter(stored=True)
        tasks = set(rows.values_list("task", flat=True).distinct())
        self._import_django_tasks(tasks - self._tasks.keys() - self._sought)
        ours = tasks & self._tasks.keys()
        if ours:
            yield from self._fire(rows.filter(task__in=ours), self._tick_of)
        if tasks - ours:
            yield from self._fire(_orphans(rows, tasks - ours), lambda row: Tick(row, refused=Refused.UNKNOWN_TASK))

    def _import_django_tasks(self, names: set[str]) -> None:
        """Import these tasks of django.tasks. Such a task may live in any module, and is imported when first needed."""
        self._sought |= names
        if not (names and our_backends()):
            return
        from queueops import backend  # needs django.tasks, which Django 5.2 has only with the backport

        for name in names:
            try:
                backend.import_task(name)
            except Exception:
                logger.exception("The task %s, which a stored schedule runs, does not import.", name)
            if task := registry.find(name):
                self._tasks[name] = task

    def _tick_of(self, row: Schedule) -> Tick:
        """Prepare the schedule's tick.

        A ``_by`` function that hangs refuses its own tick, and holds up the other schedules only briefly.
        """
        task = self._tasks[row.task]
        if not task.request_may_hang:
            return tick_of(row, task)
        try:
            return key_functions.within_time_limit(task.name, lambda: tick_of(row, task))
        except InvalidJob as error:
            return Tick(row, error=str(error))

    def _fire(self, rows: QuerySet[Schedule], prepare: Callable[[Schedule], Tick]) -> Iterator[bool | Unable]:
        parts = list(ticks.in_parts(rows))
        # Shuffled, so that the leaders of several teams share the work rather than each prepare the same requests.
        random.shuffle(parts)
        for keys in parts:
            found = list(rows.filter(pk__in=keys))
            prepared = [prepare(row) for row in found if timing.is_readable(row.timing)]
            done = ticks.fire(prepared, self._worker_id()) if prepared else []
            for tick in done:
                if tick.error and tick.error != tick.schedule.error:
                    logger.error("The schedule %s cannot enqueue its job: %s", tick.schedule.name, tick.error)
            yield bool(done)
            if len(prepared) < len(found):  # This machine lacks the time zone of a schedule.
                yield Unable()


def _orphans(due: QuerySet[Schedule], tasks: set[str]) -> QuerySet[Schedule]:
    """The due schedules whose task no live worker has.

    The first such tick is kept for a while, in case a deploy is under way.
    """
    for each in declarations.of_live_workers():
        tasks = tasks - each.tasks.keys()
    waited = Q(next_at__lte=to_micros(db.now()) - round(config().unknown_task_grace * SECOND))
    return due.filter(waited | Q(refused=Refused.UNKNOWN_TASK), task__in=tasks)
