"""``runworker`` in the place of ``celery worker``: its pool, its signals, and what it sets up for tasks."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any

from celery import signals
from celery.app import trace

from queueops.celery import declaring, running, tasks

logger = logging.getLogger("queueops.celery")

_MOST_PROCESSES = 256


class Worker:
    """The sender of the worker's signals, with the attributes of Celery's worker that receivers commonly read."""

    def __init__(self, app: Any, queues: Sequence[str]) -> None:
        self.app = app
        self.hostname = running.HOSTNAME
        self.pool_cls = str(app.conf.worker_pool)
        self.concurrency = app.conf.worker_concurrency or os.cpu_count() or 1
        self._queues = list(queues)

    def prepare(self) -> dict[str, int]:
        """Returns the defaults for the command line."""
        app = self.app
        os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # runworker has run them
        _print_warnings()
        signals.celeryd_init.send(sender=self.hostname, instance=self, conf=app.conf, options={"queues": self._queues})
        app.loader.init_worker()
        trace.setup_worker_optimizations(app, self.hostname)
        signals.worker_init.send(sender=self)
        self._leave_connections_to_the_executor()
        _set_up_logging(app)
        if app.conf.task_always_eager:
            logger.warning("task_always_eager is set, so Celery runs each task in its caller, and makes no job of it.")
        signals.celeryd_after_setup.send(sender=self.hostname, instance=self, conf=app.conf)
        declaring.declare_all(app)
        return _pool(app.conf)

    def _leave_connections_to_the_executor(self) -> None:
        """Celery closes Django's connections around each task. An executor cleans them, and keeps what it can."""
        for fixup in self.app._fixups:
            if in_worker := getattr(fixup, "worker_fixup", None):
                signals.task_prerun.disconnect(in_worker.on_task_prerun)
                signals.task_postrun.disconnect(in_worker.on_task_postrun)
                signals.worker_process_init.disconnect(in_worker.on_worker_process_init)

    def started(self) -> None:
        signals.worker_ready.send(sender=self)

    def stopping(self) -> None:
        signals.worker_shutting_down.send(sender=self.hostname, sig="SIGTERM", how="Warm", exitcode=0)

    def stopped(self) -> None:
        self.app.loader.shutdown_worker()
        signals.worker_shutdown.send(sender=self)

    def process_started(self) -> None:
        self.app.loader.init_worker_process()
        signals.worker_process_init.send(sender=self.hostname)
        running.keep_tracers()

    def process_stopping(self) -> None:
        signals.worker_process_shutdown.send(sender=self.hostname, pid=os.getpid(), exitcode=0)


def _set_up_logging(app: Any) -> None:
    """Django's LOGGING stays in charge. Celery's receivers may add to it."""
    about = {"sender": None, "loglevel": logging.INFO, "logfile": None, "colorize": False}
    root = logging.getLogger()
    if not signals.setup_logging.send(format=app.conf.worker_log_format, **about):
        signals.after_setup_logger.send(logger=root, format=app.conf.worker_log_format, **about)
        of_tasks = logging.getLogger("celery.task")
        signals.after_setup_task_logger.send(logger=of_tasks, format=app.conf.worker_task_log_format, **about)
    if not trace.logger.level:  # Its line for each success would be stored with each job, and say nothing new.
        trace.logger.setLevel(logging.WARNING)


def _print_warnings() -> None:
    """Celery gives its loggers a handler that drops everything, so Python would print none of their errors."""
    of_celery = logging.getLogger("celery")
    handlers = [*logging.getLogger().handlers, *of_celery.handlers]
    if all(isinstance(handler, logging.NullHandler) for handler in handlers):
        console = logging.StreamHandler()
        console.setLevel(logging.WARNING)
        of_celery.addHandler(console)


def _pool(conf: Any) -> dict[str, int]:
    size = int(conf.worker_concurrency or os.cpu_count() or 1)
    if conf.worker_pool in tasks.THREAD_POOLS:
        return {"processes": 1, "concurrency": size}
    if conf.worker_pool == "solo":
        return {"processes": 1, "concurrency": 1}
    defaults = {"processes": min(size, _MOST_PROCESSES), "concurrency": 1}
    if conf.worker_max_tasks_per_child:
        defaults["max_jobs"] = int(conf.worker_max_tasks_per_child)
    if conf.worker_max_memory_per_child:
        defaults["max_memory"] = math.ceil(int(conf.worker_max_memory_per_child) / 1024)  # from kB
    return defaults
