"""Name each of a project's Celery settings, options and signals that has no effect here."""

import itertools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import celery
from celery import signals
from celery.app.defaults import DEFAULTS
from django.core import checks

from queueops.celery import is_ours, refusals, requests, tasks

Messages = Iterator[checks.CheckMessage]

# A setting has no effect if it begins like one of the first, unless it is among the second.
_OF_CELERYS_PROCESSES = ("broker_", "worker_", "event_", "control_", "task_publish_retry", "task_send_sent_event")
_HONOURED = {
    *("broker_url", "broker_read_url", "broker_write_url"),
    *("worker_pool", "worker_concurrency", "worker_max_tasks_per_child", "worker_max_memory_per_child"),
    *("worker_disable_rate_limits", "worker_deduplicate_successful_tasks"),
}
_OF_BROKERS = ("task_acks_on_", "task_queue_max_priority", "task_default_delivery_mode", "task_default_queue_type")
_OF_OTHER_BACKENDS = (
    *("result_expires", "result_backend_", "result_compression", "result_persistent", "result_exchange"),
    *("result_chord_retry_interval", "result_chord_expires", "redis_", "database_", "cache_", "mongodb_"),
)
_OF_BEAT = ("beat_max_loop_interval", "beat_schedule_filename", "beat_sync_every", "beat_cron_starting_deadline")
_INSTEAD = {
    "result_expires": "A result is kept as long as its job: see QUEUEOPS['KEEP_COMPLETED'].",
    "worker_prefetch_multiplier": "Workers decide for themselves what to prefetch.",
    "broker_transport_options": "There is no visibility timeout: a job is leased for as long as it runs.",
}
_NEEDS_ACKS_LATE = "As in Celery, it needs acks_late. Without that, a crash quarantines the job."
_NEVER_SENT = (
    *("task_received", "task_rejected", "task_unknown"),
    *("heartbeat_sent", "worker_before_create_process", "eventlet_pool_started"),
)


def messages(app: Any) -> Messages:
    yield from _errors(app)
    for name in _settings_without_effect(app):
        yield _no_effect(f"The Celery setting {name}", _INSTEAD.get(name, "Nothing here needs it."))
    if app.conf.worker_pool not in ("prefork", "processes", "solo", "threads"):
        instead = "threads" if app.conf.worker_pool in tasks.THREAD_POOLS else "processes"
        yield _no_effect("The Celery setting worker_pool", f"Tasks run in {instead}.")
    if app.conf.task_reject_on_worker_lost and not any(task.acks_late for task in _of_the_project(app)):
        yield _no_effect("The Celery setting task_reject_on_worker_lost", _NEEDS_ACKS_LATE)
    for name in _NEVER_SENT:
        for _, receiver in getattr(signals, name).receivers:
            yield _no_effect(f"{_name_of(receiver)}, which receives {name},", "That signal is never sent.")
    for step in itertools.chain.from_iterable(app.steps.values()):
        yield _no_effect(f"The bootstep {_name_of(step)}", "Use the signals worker_init and worker_process_init.")
    for task in _of_the_project(app):
        for option, hint in _options_without_effect(task):
            yield _no_effect(f"The option {option} of {task.name}", hint)
    if app.conf.beat_schedule and not refusals.workers_fire_beat(app):
        said = "Workers do not fire beat_schedule, because the project has a scheduler of its own."
        yield checks.Info(said, "Keep `celery beat` running.", id="queueops.I203")


def _of_the_project(app: Any) -> list[Any]:
    return [task for name, task in app.tasks.items() if not name.startswith(("celery.", "queueops."))]


def _no_effect(what: str, hint: str) -> checks.CheckMessage:
    return checks.Warning(f"{what} has no effect with queueops://.", hint, id="queueops.W202")


def _name_of(thing: Any) -> str:
    if isinstance(thing, weakref.ref):
        thing = thing()
    return f"{thing.__module__}.{thing.__qualname__}" if hasattr(thing, "__qualname__") else str(thing)


def _errors(app: Any) -> Messages:
    if app.conf.task_protocol != 2:
        yield checks.Error("queueops:// needs task_protocol = 2, Celery's default.", id="queueops.E204")
    if requests.priority_sign(app) is None and (user := next(_users_of_priorities(app), None)):
        yield checks.Error(f"{user} gives a priority.", requests.PRIORITY_ADVICE, id="queueops.E205")


def _users_of_priorities(app: Any) -> Iterator[str]:
    if app.conf.task_default_priority:
        yield "task_default_priority"
    yield from (task.name for task in app.tasks.values() if task.priority)
    for name, entry in (app.conf.beat_schedule or {}).items():
        if (entry.get("options") or {}).get("priority"):
            yield f"The entry {name!r} of beat_schedule"
    routes = app.conf.task_routes
    for table in routes if isinstance(routes, list | tuple) else [routes]:
        found = table.values() if isinstance(table, Mapping) else ()
        if any(isinstance(route, Mapping) and route.get("priority") for route in found):
            yield "task_routes"


def _settings_without_effect(app: Any) -> Iterator[str]:
    beginnings: tuple[str, ...] = _OF_CELERYS_PROCESSES + _OF_BROKERS
    if is_ours(app.conf.result_backend):
        beginnings += _OF_OTHER_BACKENDS
    if refusals.workers_fire_beat(app):
        beginnings += _OF_BEAT
    for name, default in sorted(DEFAULTS.items()):
        if name.startswith(beginnings) and name not in _HONOURED and app.conf.get(name, default) != default:
            yield name


def _options_without_effect(task: Any) -> Iterator[tuple[str, str]]:
    conf = task.app.conf
    for option in ("Request", "Strategy"):
        if getattr(task, option) != getattr(celery.Task, option):
            yield option, "Celery's worker, which uses it, does not run."
    if task.acks_on_failure_or_timeout is False and conf.task_acks_on_failure_or_timeout is not False:
        yield "acks_on_failure_or_timeout", "A task that fails becomes a dead letter, which can be requeued."
    if task.reject_on_worker_lost and not (task.acks_late or conf.task_reject_on_worker_lost):
        yield "reject_on_worker_lost", _NEEDS_ACKS_LATE
    if task.soft_time_limit and conf.worker_pool in tasks.THREAD_POOLS:
        yield "soft_time_limit", "A thread cannot be interrupted."
