import argparse
import logging
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from queueops.conf import config
from queueops.exceptions import InvalidJob
from queueops.executor.boot import become_executor
from queueops.rules import options as check
from queueops.worker.main import run_worker
from queueops.worker.options import WorkerError, WorkerOptions


class Command(BaseCommand):
    help = (
        "Run jobs until SIGTERM or Ctrl-C. Running jobs then get SHUTDOWN_GRACE seconds to finish; "
        "a second signal aborts them at once."
    )

    argv: tuple[str, ...] = ()

    def run_from_argv(self, argv: list[str]) -> None:
        self.argv = tuple(argv)
        super().run_from_argv(argv)

    def execute(self, *args: Any, **given: Any) -> Any:
        if given.get("as_executor"):  # its worker has run the checks
            given["skip_checks"] = True
        return super().execute(*args, **given)

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--queues", metavar="A,B", help="Serve only these queues (default: all).")
        add("--processes", type=int, default=1, metavar="N", help="Executor processes (default: 1).")
        add("--concurrency", type=int, default=8, metavar="N", help="Jobs at once in each executor (default: 8).")
        add("--burst", action="store_true", help="Exit once nothing is due or running in this worker.")
        add("--exclusive", metavar="NAME", help="Run only as the one holder of the exclusive lease NAME.")
        add("--standby", action="store_true", help="Wait for the exclusive lease instead of exiting.")
        add("--max-memory", type=int, metavar="MB", help="Replace an executor that has grown past this.")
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
        _log_to_console(given["verbosity"])
        try:
            config()
            run_worker(_options(given, self.argv))
        except (WorkerError, InvalidJob, ImproperlyConfigured) as error:
            raise CommandError(error) from error


def _options(given: dict[str, Any], argv: tuple[str, ...]) -> WorkerOptions:
    if given["standby"] and given["exclusive"] is None:
        raise WorkerError("--standby waits for an exclusive lease, so it needs --exclusive NAME.")
    names = [] if given["queues"] is None else given["queues"].split(",")
    return WorkerOptions(
        queues=tuple(check.name("Each name in --queues", name.strip(), 100) for name in names),
        processes=check.whole("--processes", given["processes"], 1, 256),
        concurrency=check.whole("--concurrency", given["concurrency"], 1, 10_000),
        burst=given["burst"],
        exclusive=None if given["exclusive"] is None else check.name("--exclusive", given["exclusive"], 100),
        standby=given["standby"],
        max_memory=None if given["max_memory"] is None else check.whole("--max-memory", given["max_memory"]),
        argv=argv,
    )


def _log_to_console(verbosity: int) -> None:
    """Fill in only what the project's LOGGING leaves open."""
    logger = logging.getLogger("queueops")
    if not logger.hasHandlers():
        console = logging.StreamHandler()
        console.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(console)
    if not logger.level:
        logger.setLevel(logging.INFO if verbosity else logging.WARNING)
