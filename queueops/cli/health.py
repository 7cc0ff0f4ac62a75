"""health: a probe for monitors and orchestrators."""

import socket
from argparse import SUPPRESS, Namespace

from django.core.management.base import CommandError

from queueops.cli.arguments import Subcommands, duration, whole
from queueops.cli.console import Console, Exit
from queueops.conf import config
from queueops.health import Thresholds, check
from queueops.rules.options import queue_name


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("health", health, "", "--max-wait 1m --max-quarantined 0", "--this-host --max-wait off")
    add = parser.add_argument
    add("--min-workers", type=whole(0), default=Thresholds.min_workers, metavar="N", help="live ones (default: 1)")
    add(
        "--max-wait",
        type=lambda text: None if text == "off" else duration(text),
        default=SUPPRESS,
        metavar="AGE",
        help="of the oldest due job in a queue that is not paused, or off (default: the MAX_WAIT setting)",
    )
    for state in ("ready", "dead", "quarantined"):
        add(f"--max-{state}", type=whole(0), metavar="N", help=f"{state} jobs (default: no limit)")
    add("--queues", metavar="A,B", help="look only at these, and want workers for each")
    add("--this-host", action="store_true", help="count only the workers on this machine or container")


def health(options: Namespace, console: Console) -> None:
    """Exit with 0 if the queue is doing its work, and 1 if not.

    It always checks that no lease has stayed expired. Its counts are capped, so it stays quick on a large table.
    """
    checks = check(
        Thresholds(
            min_workers=options.min_workers,
            max_wait=getattr(options, "max_wait", config().max_wait),
            max_ready=options.max_ready,
            max_dead=options.max_dead,
            max_quarantined=options.max_quarantined,
            queues=[] if options.queues is None else [queue_name(name.strip()) for name in options.queues.split(",")],
            host=socket.gethostname() if options.this_host else None,
        )
    )
    failed = [each.message for each in checks if not each.ok]
    lines = [f"{'ok  ' if each.ok else 'FAIL'}  {each.message}" for each in checks]
    console.result({"healthy": not failed, "checks": list(map(vars, checks))}, *lines)
    if failed:
        raise CommandError(f"Unhealthy: {'; '.join(failed)}.", returncode=Exit.FAILED)
