"""tenants: who weighs most on the queue."""

from argparse import Namespace
from dataclasses import asdict

from queueops.cli import arguments
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, table
from queueops.display.words import span
from queueops.queries.figures.tenants import Load, rank
from queueops.queries.snapshot import Snapshot


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("tenants", tenants, "", "--limit 3 --json")
    parser.add_argument("--limit", type=arguments.whole(1, 10**6), default=10, metavar="N", help="(default: 10)")


def tenants(options: Namespace, console: Console) -> None:
    """List the tenants with the largest backlog, the longest wait and the most failing jobs.

    --limit is for each of the three. A failing job is retrying, dead or quarantined.
    """
    snapshot = Snapshot()
    ranked = rank(snapshot.now, options.limit)
    paused = snapshot.paused_tenants
    loads = {load.tenant: load for load in [*ranked.backlog, *ranked.oldest_wait, *ranked.failing]}
    rows = [_row(load, is_paused=name in paused) for name, load in loads.items()]
    shown = table([["tenant", "backlog", "oldest wait", "failing", "paused"], *rows])
    data = [asdict(load) | {"paused": name in paused} for name, load in loads.items()]
    console.result(data, *(shown if rows else ["No tenant has a job that is due or failing."]))


def _row(load: Load, *, is_paused: bool) -> list[object]:
    wait = span(load.oldest_wait) if load.oldest_wait else ""
    return [load.tenant, load.backlog, wait, load.failing, "yes" if is_paused else ""]
