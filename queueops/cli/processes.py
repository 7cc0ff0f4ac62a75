"""serve and worker: the two subcommands that keep running."""

from argparse import Namespace

from django.apps import apps
from django.core.management.base import CommandError

from queueops.cli.arguments import Subcommands, whole
from queueops.cli.console import Console, Exit
from queueops.management.commands import runworker
from queueops.rules.options import queue_name

WORKER_OPTIONS = ("queues", "processes", "concurrency")


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("serve", serve, "--demo", "--port 9000 --concurrency 16", json=False)
    parser.add_argument("--demo", action="store_true", help="run a small shop's workload, in a database of its own")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=whole(0, 65535), default=8000, help="0 picks a free one (default: %(default)s)")
    parser.add_argument("--no-worker", action="store_true", help="run only the dashboard and recovery")
    parser.add_argument("--queues", metavar="A,B", help="the queues that the worker serves (default: all)")
    parser.add_argument("--processes", type=whole(1, 256), metavar="N", help="as for `worker`")
    parser.add_argument("--concurrency", type=whole(1, 10_000), metavar="N", help="as for `worker`")

    parser = subcommands.add("worker", worker, "", "--queues mail,billing --processes 2", "--burst", json=False)
    runworker.Command().add_arguments(parser)


def serve(options: Namespace, console: Console) -> None:
    """Run the dashboard and a worker, with no Django project.

    It migrates its own database and, the first time, prints a login. It is configured by the environment:

      QUEUEOPS_TASKS         task modules in this directory, comma-separated
      QUEUEOPS_HOME          where it keeps its files (default: ./.queueops)
      QUEUEOPS_DATABASE_URL  postgres://..., mysql://... or sqlite:///FILE
    """
    if not apps.is_installed("queueops.site"):
        raise CommandError(
            "serve runs the standalone site, but this is a Django project with settings of its own. Here, use "
            "`runserver` and `runworker`; or run `queueops serve` with DJANGO_SETTINGS_MODULE unset."
        )
    from queueops.site import demo, environment
    from queueops.site import serve as site

    flags = [f"--{name}={value}" for name in WORKER_OPTIONS if (value := getattr(options, name)) is not None]
    if options.demo and not environment.is_demo():
        raise CommandError("The demo has a database of its own. Start it with `queueops serve --demo`.")
    if flags and (options.no_worker or environment.is_demo()):
        raise CommandError(f"{flags[0]} does not go with --demo or --no-worker.", returncode=Exit.BAD_INPUT)
    for name in () if options.queues is None else options.queues.split(","):
        queue_name(name.strip())  # Refuse now what the worker would refuse at every restart.
    workers = demo.WORKERS if environment.is_demo() else [flags]
    site.serve(options.host, options.port, [] if options.no_worker else workers, console.say)


def worker(options: Namespace, console: Console) -> None:
    """Run jobs until stopped.

    The same as `runworker`, under a name that no other Django app takes. Ctrl-C or SIGTERM lets running jobs
    finish; a second one aborts them.
    """
    command = runworker.Command()
    command.stdout, command.stderr = console.stdout, console.stderr
    command.execute(**{"skip_checks": False, **vars(options)})
