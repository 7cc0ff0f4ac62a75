"""Each entry of ``beat_schedule`` is a task that recurs, and whose request is the one that beat would have sent."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, cast

from celery import schedules
from celery.beat import BeatLazyFunc

from queueops.celery import refusals, requests, tasks, transport
from queueops.celery.messages import Message
from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.rules import flow
from queueops.rules.declarations import Options
from queueops.rules.requests import Request
from queueops.rules.schedules.cron import BOTH

_CLEANUP = {"task": "celery.backend_cleanup", "schedule": schedules.crontab("0", "4"), "options": {"expires": 43_200}}


class Entry(Task[..., Any]):
    def __init__(self, app: Any, name: str, entry: Mapping[str, Any]) -> None:
        """Raises ``InvalidJob`` if workers cannot keep its schedule."""
        self._app = app
        self._entry = entry
        if not ("task" in entry and "schedule" in entry):
            raise InvalidJob("An entry of beat_schedule needs a task and a schedule.")
        super().__init__(lambda: None, cast(Options, {"name": name, **_timing(app, entry["schedule"])}))
        self.__doc__ = f"Sends {entry['task']}, as Celery's beat_schedule says."

    @property
    def request_may_hang(self) -> bool:
        return True

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, own_errors: bool = False) -> Request:
        if self._app.conf.task_always_eager:
            raise InvalidJob("With task_always_eager, its task would run inside the scheduler.")
        sent = []

        def keep(message: Message, queue: str) -> bool:
            sent.append(requests.request_for(self._app, message, queue))
            return True

        keeping = transport.interceptor.set(keep)
        try:
            self._send()
        finally:
            transport.interceptor.reset(keeping)
        if len(sent) != 1:
            raise InvalidJob(f"apply_async of {self._entry['task']} has sent {len(sent)} messages instead of one.")
        return sent[0]

    def _send(self) -> None:
        name = self._entry["task"]
        args = [_evaluated(value) for value in self._entry.get("args") or ()]
        kwargs = {key: _evaluated(value) for key, value in (self._entry.get("kwargs") or {}).items()}
        given = dict(self._entry.get("options") or {})
        given["headers"] = {**(given.get("headers") or {}), "celery_beat_task": True}
        if name in self._app.tasks:
            self._app.tasks[name].apply_async(args, kwargs, **given)
        else:
            self._app.send_task(name, args, kwargs, **given)


def entries(app: Any) -> dict[str, Mapping[str, Any]]:
    """Those that workers fire, by the name of their schedule."""
    if not refusals.workers_fire_beat(app):
        return {}
    found = dict(app.conf.beat_schedule or {})
    if tasks.stores_results_elsewhere(app) and app.conf.result_expires and not app.backend.supports_autoexpire:
        found.setdefault("celery.backend_cleanup", _CLEANUP)
    return {flow.fitted(f"beat:{key}"): entry for key, entry in found.items()}


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value


def _timing(app: Any, given: Any) -> dict[str, Any]:
    schedule = schedules.maybe_schedule(given, app=app)
    if type(schedule).is_due is schedules.crontab.is_due:
        return {"cron": cron_of(schedule), "timezone": getattr(app.timezone, "key", None) or "UTC"}
    if type(schedule).is_due is schedules.schedule.is_due:
        return {"every": schedule.run_every}
    raise InvalidJob(f"Workers keep only intervals and crontabs, and not a schedule of type {type(schedule).__name__}.")


def cron_of(crontab: Any) -> str:
    """Celery asks for both the day of the month and the weekday, where cron asks for either."""
    day = _field(crontab.day_of_month, 31)
    weekday = _field(crontab.day_of_week, 7)
    if "*" not in (day, weekday):
        weekday = BOTH + weekday
    return " ".join(
        [_field(crontab.minute, 60), _field(crontab.hour, 24), day, _field(crontab.month_of_year, 12), weekday]
    )


def _field(values: Collection[int], count: int) -> str:
    return "*" if len(values) == count else ",".join(_ranges(sorted(values)))


def _ranges(values: Sequence[int]) -> Iterator[str]:
    for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        first, *others = (value for _, value in run)
        yield f"{first}-{others[-1]}" if others else str(first)
