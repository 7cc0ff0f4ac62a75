"""From the options of `queueops serve` to the workers that it keeps running."""

from argparse import Namespace

from django.core.management.base import CommandError

from queueops.cli.console import Console, Exit
from queueops.rules.options import queue_name
from queueops.site import demo, environment
from queueops.site.serve import serve
from queueops.worker.options import WorkerError
from queueops.worker.preflight import check_platform

WORKER_OPTIONS = ("queues", "processes", "concurrency")


def run(options: Namespace, console: Console) -> None:
    flags = [f"--{name}={value}" for name in WORKER_OPTIONS if (value := getattr(options, name)) is not None]
    if options.demo and not environment.is_demo():
        raise CommandError("The demo has a database of its own. Start it with `queueops serve --demo`.")
    if flags and (options.no_worker or environment.is_demo()):
        raise CommandError(f"{flags[0]} does not go with --demo or --no-worker.", returncode=Exit.BAD_INPUT)
    for name in () if options.queues is None else options.queues.split(","):
        queue_name(name.strip())  # Refuse now what the worker would refuse at every restart.
    if not options.no_worker:
        try:
            check_platform()
        except WorkerError as error:
            raise CommandError(f"{error} For the dashboard alone, pass --no-worker.") from None
    workers = demo.WORKERS if environment.is_demo() else [flags]
    serve(options.host, options.port, [] if options.no_worker else workers, console.say)
