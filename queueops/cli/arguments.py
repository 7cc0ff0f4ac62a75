"""What the subcommands' parsers have in common."""

import argparse
import codecs
import getpass
import inspect
import os
import re
import textwrap
from collections.abc import Callable
from datetime import datetime

from django.conf import settings
from django.core.management.base import CommandParser
from django.utils import timezone

from queueops.cli.console import Console
from queueops.queries.jobs import aliases
from queueops.rules import tenants
from queueops.rules.options import MAX_SECONDS
from queueops.rules.text import storable

Run = Callable[[argparse.Namespace, Console], None]

# Each with whether it takes a value. Django accepts them before the subcommand; people also type them after it.
DJANGO_OPTIONS = {
    "--settings": True,
    "--pythonpath": True,
    "--traceback": False,
    "--no-color": False,
    "--force-color": False,
}
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Subcommands:
    def __init__(self, parser: CommandParser) -> None:
        self.prog = parser.prog
        self.parsers = parser.add_subparsers(title="subcommands", metavar="SUBCOMMAND")
        parser.set_defaults(run=lambda options, console: console.say(parser.format_help()))

    def add(self, name: str, run: Run, *examples: str, json: bool = True, actor: bool = False) -> CommandParser:
        """The function's docstring is the help: its first line in the list, all of it under `NAME --help`."""
        paragraphs = inspect.cleandoc(run.__doc__ or "").split("\n\n")
        parser = self.parsers.add_parser(
            name,
            help=paragraphs[0],
            description="\n\n".join(text if text.startswith(" ") else textwrap.fill(text, 78) for text in paragraphs),
            epilog="examples:\n" + "\n".join(f"  {self.prog} {name} {example}".rstrip() for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        parser.set_defaults(run=run)
        for option, has_value in DJANGO_OPTIONS.items():
            action = "store" if has_value else "store_true"
            parser.add_argument(option, action=action, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        if json:
            parser.add_argument("--json", action="store_true", help="print the result as JSON")
        if actor:
            parser.add_argument("--actor", type=_actor, default=_user(), help="who to record (default: %(default)s)")
        return parser


def _actor(text: str) -> str:
    return storable(text, 255)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container may run under an id that has no name.
        return f"uid {os.getuid()}" if hasattr(os, "getuid") else "unknown"


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.strip())
    if not match or float(match[1]) * UNITS[match[2]] > MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90, 30s, 15m, 2h or 7d")
    return float(match[1]) * UNITS[match[2]]


def when(text: str) -> datetime | float:
    """A delay, or a time. A time without an offset is refused, since nobody can tell whose clock was meant."""
    if not re.match(r"\d{4}-", text):
        return duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2030-01-31T09:00+01:00") from None
    if settings.USE_TZ and timezone.is_naive(moment):
        raise argparse.ArgumentTypeError(f"{text!r} has no time zone; end it with Z or an offset such as +01:00")
    return moment


def whole(least: int, most: int = 2**63 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,19}", text) or not least <= int(text) <= most:
            upper = f" to {most}" if most < 2**63 - 1 or len(text) >= 19 else " up"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}{upper}")
        return int(text)

    return parse


def job_id(text: str) -> int:
    return whole(0)(text.removeprefix("#"))


def job_id_or_alias(text: str) -> int:
    """A job's id, or the name by which another library knows the job."""
    if not text.removeprefix("#").isdigit():
        found = aliases.latest_job(name(text))
        if found:
            return found
    return job_id(text)


def name(text: str) -> str:
    """A name to filter by. Bytes that are not text would otherwise reach the database driver."""
    return storable(text, 1000)


def tenant(text: str) -> str:
    """Never empty: an unset variable in a script would otherwise choose all the jobs that have no tenant."""
    if not 0 < len(text) <= tenants.LONGEST:
        raise argparse.ArgumentTypeError(f"give from 1 to {tenants.LONGEST} characters")
    return name(text)


def encoding(text: str) -> str:
    try:
        "".encode(text)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding such as cp1252 or shift_jis") from None
    return codecs.lookup(text).name
