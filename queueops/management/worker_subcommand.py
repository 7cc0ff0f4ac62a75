"""`queueops worker`, which is the `runworker` command."""

from argparse import Namespace

from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console
from queueops.management.commands import runworker


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("worker", worker, "", "--queues mail,billing --processes 2", "--burst", json=False)
    runworker.Command().add_arguments(parser)


def worker(options: Namespace, console: Console) -> None:
    """Run jobs until stopped.

    The same as `runworker`, under a name that no other Django app takes. Ctrl-C or SIGTERM lets running jobs
    finish; a second one aborts them.
    """
    command = runworker.Command()
    command.stdout, command.stderr = console.stdout, console.stderr
    command.argv = options.argv
    command.execute(**{"skip_checks": False, **vars(options)})
