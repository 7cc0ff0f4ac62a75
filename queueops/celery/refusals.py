"""Stop Celery's own worker and beat, which would have nothing to do or would do it twice."""

from typing import Any

from celery import signals
from django.apps import apps

from queueops.celery import is_ours

NO_CELERY_WORKER = (
    "The broker is queueops://, whose jobs `celery worker` cannot take. Run `manage.py runworker` instead."
)
_NO_BEAT = (
    "The broker is queueops://, whose workers fire beat_schedule themselves, so `celery beat` would send each task "
    "twice. Leave it out. To keep a scheduler of another kind, name that in the setting beat_scheduler."
)


def install() -> None:
    signals.worker_init.connect(_refuse_worker)
    signals.beat_init.connect(_refuse_beat)


def workers_fire_beat(app: Any) -> bool:
    """django-celery-beat copies beat_schedule into its own table. Its process fires that, so workers must not."""
    has_usual_scheduler = app.conf.beat_scheduler in (
        "celery.beat:PersistentScheduler",
        "celery.beat.PersistentScheduler",
    )
    return has_usual_scheduler and not apps.is_installed("django_celery_beat")


def _refuse_worker(sender: Any, **_: Any) -> None:
    if type(sender).__module__.startswith("celery.") and is_ours(sender.app.conf.broker_read_url):
        raise SystemExit(NO_CELERY_WORKER)  # A signal would swallow an Exception.


def _refuse_beat(sender: Any, **_: Any) -> None:
    if is_ours(sender.app.conf.broker_write_url) and workers_fire_beat(sender.app):
        raise SystemExit(_NO_BEAT)
