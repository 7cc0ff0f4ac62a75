"""alerts: where they go, and whether they arrive."""

import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.core.management.base import CommandError

from queueops import delivery
from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, Exit
from queueops.conf import config
from queueops.problems.messages import trial
from queueops.rules.alerts import Message
from queueops.rules.channels import Channel


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("alerts", alerts, "", "--test", actor=True)
    parser.add_argument("--test", action="store_true", help="send one message to each channel, and say which failed")


def alerts(options: Namespace, console: Console) -> None:
    """List the channels that alerts go to, or send each a test message.

    Run the test where the workers run, since they do the sending. It needs no worker and no database. At a paging
    service it opens an incident, and resolves it at once.
    """
    if not (channels := config().alerts):
        advice = "Put Apprise URLs in QUEUEOPS['ALERTS'] or, on the standalone site, in QUEUEOPS_ALERTS."
        raise CommandError(f"No alerts are set up. {advice}", returncode=Exit.FAILED)
    if faults := delivery.faults(channels):
        raise CommandError(" ".join(faults), returncode=Exit.FAILED)
    if not config().dashboard_url:
        console.warn("QUEUEOPS['DASHBOARD_URL'] is not set, so messages have no link.")
    if not options.test:
        console.result({"channels": [{"name": each.name} for each in channels]}, *(each.name for each in channels))
        return
    pagers = set(filter(delivery.keeps_incidents, channels))
    with ThreadPoolExecutor(len(channels)) as pool:
        outcomes = pool.map(
            lambda channel: _send(channel, trial(options.actor, as_incident=channel in pagers)), channels
        )
    errors = {channel.name: error for channel, error in zip(channels, outcomes, strict=True)}
    console.result(
        {"channels": [{"name": name, "ok": not error, "error": error or None} for name, error in errors.items()]},
        *(f"FAIL  {name}: {error}" if error else f"ok    {name}" for name, error in errors.items()),
    )
    if failed := [name for name, error in errors.items() if error]:
        raise CommandError(f"The message did not reach {', '.join(failed)}.", returncode=Exit.FAILED)


def _send(channel: Channel, messages: list[Message]) -> str:
    """What went wrong, if anything did."""
    for message in messages:
        with closing(delivery.Delivery(channel, message)) as sending:
            while (error := sending.outcome()) is None:
                time.sleep(0.05)
        if error:
            return error
    return ""
