"""serve: its options. The standalone site's app config runs it, and a project without that app is told why not."""

from argparse import Namespace
from typing import Any

from django.apps import apps
from django.core.management.base import CommandError

from queueops.cli.arguments import Subcommands, whole
from queueops.cli.console import Console


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("serve", serve, "--demo", "--port 9000 --concurrency 16", json=False)
    parser.add_argument("--demo", action="store_true", help="run a small shop's workload, in a database of its own")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=whole(0, 65535), default=8000, help="0 picks a free one (default: %(default)s)")
    parser.add_argument("--no-worker", action="store_true", help="run only the dashboard and recovery")
    parser.add_argument("--queues", metavar="A,B", help="the queues that the worker serves (default: all)")
    parser.add_argument("--processes", type=whole(1, 256), metavar="N", help="as for `worker`")
    parser.add_argument("--concurrency", type=whole(1, 10_000), metavar="N", help="as for `worker`")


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
    site: Any = apps.get_app_config("queueops_site")
    site.serve(options, console)
