"""Run Celery's tasks as they are, with ``queueops://`` for the broker and the result backend.

A task goes from ``transport`` through ``requests`` into the queue, and ``running`` hands it to Celery's own tracer.
Nothing of Celery itself is imported until the project has made a Celery app.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core import checks as djangos_checks
from django.core.exceptions import ImproperlyConfigured
from kombu.transport import TRANSPORT_ALIASES

from queueops import registry
from queueops.registry import extensions
from queueops.rules.requests import Request

if TYPE_CHECKING:
    from queueops.celery.worker import Worker

SCHEME = "queueops://"
_NO_APP = (
    "The settings name queueops:// as Celery's broker, but no Celery app that uses it has been imported. Import the "
    "app in your project's __init__.py, as Celery's guide to Django does, or add its module to QUEUEOPS['IMPORTS']."
)


def install() -> None:
    TRANSPORT_ALIASES["queueops"] = "queueops.celery.transport:Transport"
    extensions.installed.append(_Celery())
    djangos_checks.register(_check, "queueops")
    if "celery.signals" in sys.modules:  # as in every process that the `celery` command has started
        from queueops.celery import refusals

        refusals.install()


def is_ours(url: object) -> bool:
    return isinstance(url, str) and url.startswith(SCHEME)


def find_app() -> Any:
    """The project's Celery app, if its broker is queueops. Otherwise None."""
    state = sys.modules.get("celery._state")
    # Asking for the current app before there is any would make a blank one, which other threads would then get.
    apps = list(state._get_active_apps()) if state else []
    if state and apps:
        apps.insert(0, state.get_current_app())
    return next((app for app in apps if is_ours(app.conf.broker_write_url)), None)


def _is_missing() -> bool:
    """Whether the settings ask for queueops although no app does."""
    urls = [getattr(settings, name, None) for name in ("CELERY_BROKER_URL", "BROKER_URL")]
    return any(map(is_ours, urls)) and not find_app()


def _check(**_: Any) -> list[djangos_checks.CheckMessage]:
    try:
        registry.import_failures()
    except ImproperlyConfigured:  # Another check reports what is wrong with the settings.
        return []
    if app := find_app():
        from queueops.celery import checks

        return list(checks.messages(app))
    return [djangos_checks.Warning(_NO_APP, "No worker starts like this.", id="queueops.W201")] if _is_missing() else []


class _Celery(extensions.Extension):
    _worker: "Worker | None" = None  # if this process is a worker or an executor of a project with Celery

    def declare_tasks(self) -> None:
        if app := find_app():
            from queueops.celery import declaring

            declaring.declare_all(app)

    def name_of(self, task: object) -> str | None:
        if "celery.app.task" not in sys.modules or isinstance(task, str):
            return None
        from queueops.celery import tasks

        return tasks.name_of(task)

    def has_plain_arguments(self, payload: str, envelope: str) -> bool:
        from queueops.celery import messages

        return messages.is_plain_json(payload, envelope)

    def why_arguments_are_fixed(self, envelope: str) -> str:
        from queueops.celery import mending

        return mending.obstacle(find_app(), envelope)

    def mended_envelope(self, envelope: str, payload: str) -> str:
        from queueops.celery import mending

        return mending.mended_envelope(find_app(), envelope, payload)

    def as_copy(self, request: Request, envelope: str) -> Request:
        from queueops.celery import mending

        return mending.as_copy(find_app(), request, envelope)

    def prepare_worker(self, queues: Sequence[str]) -> Mapping[str, int]:
        if _is_missing():
            raise ImproperlyConfigured(_NO_APP)
        app = find_app()
        if not app:
            return {}
        from queueops.celery.worker import Worker

        self._worker = Worker(app, queues)
        return self._worker.prepare()

    def worker_started(self) -> None:
        if self._worker:
            self._worker.started()

    def worker_stopping(self) -> None:
        if self._worker:
            self._worker.stopping()

    def worker_stopped(self) -> None:
        if self._worker:
            self._worker.stopped()

    def executor_started(self) -> None:
        if self._worker:
            self._worker.process_started()

    def executor_stopping(self) -> None:
        if self._worker:
            self._worker.process_stopping()
