import argparse
import dataclasses
import functools
import logging
import sys
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from queueops.conf import config
from queueops.development.inline import run_inline
from queueops.development.reloading import RESTART, ReloadedWorker, Reloader
from queueops.exceptions import InvalidJob
from queueops.executor.boot import become_executor, import_for_forking
from queueops.registry import extensions
from queueops.rules import options as check
from queueops.worker import project
from queueops.worker.log import logger
from queueops.worker.main import run_worker, with_executors
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool.template import Template
from queueops.worker.preflight import check_platform
from queueops.worker.stop import Stop


class Command(BaseCommand):
    help = (
        "Run jobs until SIGTERM or Ctrl-C. Running jobs then get SHUTDOWN_GRACE seconds to finish; "
        "a second signal aborts them at once."
    )

    argv: tuple[str, ...] = ()
    _reloaded: ReloadedWorker | None = None

    def run_from_argv(self, argv: list[str]) -> None:
        self.argv = tuple(argv)
        super().run_from_argv(argv)

    def execute(self, *args: Any, **given: Any) -> Any:
        self._reloaded = ReloadedWorker.find()
        # An executor's worker has run the checks, and a reloader's worker will.
        if given.get("as_executor") or (given.get("reload") and not self._reloaded):
            given["skip_checks"] = True
        return super().execute(*args, **given)

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--queues", metavar="A,B", help="Serve only these queues, or globs such as 't-*' (default: all).")
        add("--processes", type=int, metavar="N", help="Executor processes (default: 1).")
        add("--concurrency", type=int, metavar="N", help="Jobs at once in each executor (default: 8).")
        add("--burst", action="store_true", help="Exit once nothing is due or running in this worker.")
        add("--exclusive", metavar="NAME", help="Run only as the one holder of the exclusive lease NAME.")
        add("--standby", action="store_true", help="Wait for the exclusive lease instead of exiting.")
        add("--max-memory", type=int, metavar="MB", help="Replace an executor that has grown past this.")
        add("--max-jobs", type=int, metavar="N", help="Replace an executor once it has run so many jobs.")
        add("--no-fork", action="store_true", help="Start each executor afresh, for a library that forking breaks.")
        add("--reload", action="store_true", help="For development: restart when the code changes.")
        add("--inline", action="store_true", help="For debugging: run jobs one at a time in this process.")
        add("--thread", nargs="?", const="", metavar="N", help="Deprecated and ignored: ownership is automatic.")
        add("--as-executor", nargs=2, help=argparse.SUPPRESS)

    def handle(self, *args: Any, **given: Any) -> None:
        if given["as_executor"]:
            descriptor, version = given["as_executor"]
            become_executor(int(descriptor), version)
        if given["thread"] is not None:
            self.stderr.write(
                "Warning: --thread is deprecated and has no effect: ownership is automatic. "
                "To run more jobs at once, use --concurrency."
            )
        try:
            check_platform()
            options = _options(given, self.argv)
            if given["reload"] and not self._reloaded:
                _log_to_console(given["verbosity"])
                sys.exit(Reloader(burst=options.burst).run())
            config()
            project.check()
            for extension in extensions.installed:
                options = _with_defaults(options, given, extension.prepare_worker(options.queues))
            with closing(self._template(given)) as template:
                stop = self._work(template, options, given)
        except (WorkerError, InvalidJob, ImproperlyConfigured) as error:
            raise CommandError(error) from error
        if self._reloaded and self._reloaded.reloading and not stop.signals:
            sys.exit(RESTART)

    def _template(self, given: dict[str, Any]) -> Template:
        if given["inline"] or given["no_fork"]:
            return Template(why_not="the worker has --no-fork")
        return Template.start(import_for_forking(), own_descriptors=[self._reloaded.pipe] if self._reloaded else [])

    def _work(self, template: Template, options: WorkerOptions, given: dict[str, Any]) -> Stop:
        _log_to_console(given["verbosity"])
        if settings.DEBUG and not (given["reload"] or given["burst"]):
            logger.info("This worker keeps the code that it starts with. To follow your edits, add --reload.")
        stop = Stop()
        if self._reloaded:
            self._reloaded.listen(stop)
        run_worker(options, stop, run_inline if given["inline"] else functools.partial(with_executors, template))
        return stop


def _options(given: dict[str, Any], argv: tuple[str, ...]) -> WorkerOptions:
    if given["standby"] and given["exclusive"] is None:
        raise WorkerError("--standby waits for an exclusive lease, so it needs --exclusive NAME.")
    if given["reload"] and not argv:
        raise WorkerError("--reload runs its command line again, so it cannot be used through call_command.")
    if given["inline"]:
        _check_inline(given)
    usual_concurrency = 1 if given["inline"] else WorkerOptions.concurrency
    concurrency = usual_concurrency if given["concurrency"] is None else given["concurrency"]
    names = [] if given["queues"] is None else given["queues"].split(",")
    return WorkerOptions(
        queues=tuple(check.name("Each name in --queues", name.strip(), 100) for name in names),
        processes=check.whole("--processes", 1 if given["processes"] is None else given["processes"], 1, 256),
        concurrency=check.whole("--concurrency", concurrency, 1, 10_000),
        burst=given["burst"],
        exclusive=None if given["exclusive"] is None else check.name("--exclusive", given["exclusive"], 100),
        standby=given["standby"],
        max_memory=None if given["max_memory"] is None else check.whole("--max-memory", given["max_memory"]),
        max_jobs=None if given["max_jobs"] is None else check.whole("--max-jobs", given["max_jobs"]),
        argv=argv,
    )


def _with_defaults(options: WorkerOptions, given: dict[str, Any], defaults: Mapping[str, Any]) -> WorkerOptions:
    """Fill in what the command line leaves open."""
    if given["inline"]:
        return options
    left_open = {name: value for name, value in defaults.items() if given[name] is None}
    if options.concurrency != defaults.get("concurrency") and given["concurrency"] is not None:
        left_open.pop("processes", None)  # That number was meant for executors of another size.
    return dataclasses.replace(options, **left_open)


def _check_inline(given: dict[str, Any]) -> None:
    for flag in ("processes", "concurrency"):
        if given[flag] not in (None, 1):
            raise WorkerError(
                f"--inline runs one job at a time in this process, so it cannot have --{flag} {given[flag]}."
            )
    for flag in ("max-memory", "max-jobs"):
        if given[flag.replace("-", "_")] is not None:
            raise WorkerError(f"--{flag} replaces executors, and --inline has none. Leave one of the two out.")


def _log_to_console(verbosity: int) -> None:
    """Fill in only what the project's LOGGING leaves open."""
    logger = logging.getLogger("queueops")
    if not logger.hasHandlers():
        console = logging.StreamHandler()
        console.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(console)
    if not logger.level:
        logger.setLevel(logging.INFO if verbosity else logging.WARNING)
