"""`manage.py queueops ...`. Each module adds its subcommands in `add_to`, and holds the functions that run them."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import CommandError, CommandParser, OutputWrapper, SystemCheckError
from django.db import DatabaseError, InterfaceError, connections

from queueops import __version__
from queueops.cli import (
    alerts,
    backups,
    batches,
    delete,
    enqueue,
    health,
    jobs,
    operate,
    prune,
    queues,
    send,
    serve,
    show,
    status,
    tenants,
)
from queueops.cli.arguments import DJANGO_OPTIONS, Subcommands
from queueops.cli.console import Console, Exit, printable
from queueops.exceptions import IdempotencyConflict, InvalidJob, InvalidTransition
from queueops.models import Job
from queueops.store import db, schema
from queueops.store.upkeep.backup import BackupError

__all__ = ["DJANGO_OPTIONS", "build", "run", "version"]

EXIT_CODES = """\
exit codes:
  0  done                 3  no such job or batch
  1  failed or unhealthy  4  refused because of a job's state or key
  2  bad input            5  the database is unreachable or not migrated
"""
STANDALONE = """
To look around, try `queueops serve --demo`. Django's own commands work too,
such as migrate, createsuperuser and changepassword; `queueops help` lists them.
"""
ERRORS: dict[type[Exception], Exit] = {
    InvalidJob: Exit.BAD_INPUT,
    IdempotencyConflict: Exit.REFUSED,
    InvalidTransition: Exit.REFUSED,
    BackupError: Exit.FAILED,
    ImproperlyConfigured: Exit.FAILED,
}


def version() -> str:
    return f"queueops {__version__}"


def build(parser: CommandParser, *, standalone: bool, add_worker: Callable[[Subcommands], None]) -> None:
    """``add_worker`` adds the subcommand that is a management command too, and so lives above this package."""
    if standalone:
        parser.prog = "queueops"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = EXIT_CODES + STANDALONE * standalone
    subcommands = Subcommands(parser)
    serve.add_to(subcommands)
    add_worker(subcommands)
    daily_work = (enqueue, status, tenants, jobs, show, operate, send, batches, queues)
    for module in (*daily_work, delete, prune, health, alerts, backups):
        module.add_to(subcommands)


def run(options: dict[str, Any], stdout: OutputWrapper, stderr: OutputWrapper) -> None:
    try:
        options["run"](argparse.Namespace(**options), Console(stdout, stderr, as_json=options.get("json", False)))
    except (DatabaseError, InterfaceError) as error:
        raise CommandError(printable(_explain(error)), returncode=Exit.DATABASE) from error
    except BrokenPipeError:  # As in `queueops jobs | head`. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)  # as if by SIGPIPE, which Windows lacks
    except KeyboardInterrupt:
        raise CommandError("Interrupted.", returncode=130) from None
    except SystemCheckError:  # Django has coloured it, with escape sequences of its own.
        raise
    except CommandError as error:  # Django prints it, so it does not pass through the console.
        error.args = (printable(str(error)),)
        raise
    except tuple(ERRORS) as error:
        code = next(code for kind, code in ERRORS.items() if isinstance(error, kind))
        raise CommandError(printable(str(error)), returncode=code) from error


def _explain(error: Exception) -> str:
    connection = connections[db.alias()]
    name = connection.settings_dict["NAME"]
    try:
        if connection.connection and Job._meta.db_table not in connection.introspection.table_names():
            return f"The database {name} has no queueops tables. If it is the right one, run `migrate` first."
        if connection.connection and (advice := schema.unapplied()):
            return advice
    except (DatabaseError, InterfaceError):
        pass  # The first error says more.
    return f"Cannot use the database {name}: {error}"
