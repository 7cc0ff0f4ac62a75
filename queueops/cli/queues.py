"""pause and resume."""

from argparse import Namespace

from queueops.cli.arguments import Subcommands, when
from queueops.cli.console import Console, clock
from queueops.display.queues import unknown_warning
from queueops.store.operator import queues


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("pause", pause, "mail --reason 'the provider is down' --until 30m", actor=True)
    parser.add_argument("queue", metavar="QUEUE")
    parser.add_argument("--reason", "--note", default="", help="why, for the dashboard and the audit log")
    parser.add_argument("--until", type=when, metavar="WHEN", help="resume after a while (30m), or at a time")

    parser = subcommands.add("resume", resume, "mail", actor=True)
    parser.add_argument("queue", metavar="QUEUE")
    parser.add_argument("--note", default="", help="why, for the audit log")


def pause(options: Namespace, console: Console) -> None:
    """Start no more jobs from a queue.

    Jobs that are running finish, and jobs can still be enqueued.
    """
    # Pausing a misspelt name would leave the real queue running, and the operator believing otherwise.
    warning = unknown_warning(options.queue)
    row = queues.pause(options.queue, actor=options.actor, reason=options.reason, until=options.until)
    until = clock(row.until) if row.until else "you resume it"
    console.result({"queue": row.queue, "until": row.until}, f"Queue {row.queue} is paused until {until}.")
    if warning:
        console.warn(warning)


def resume(options: Namespace, console: Console) -> None:
    """Let a paused queue run again."""
    resumed = queues.resume(options.queue, actor=options.actor, note=options.note)
    text = f"Queue {options.queue} {'is running again' if resumed else 'was not paused'}."
    console.result({"queue": options.queue, "was_paused": resumed}, text)
