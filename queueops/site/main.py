"""The two ways into the standalone site: the installed `queueops` command, and `manage.py` in a checkout."""

import argparse
import os
import sys
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line, get_commands, handle_default_options
from django.db import DatabaseError

from queueops.site import environment, ownership


def main() -> None:
    """`queueops X` is `manage.py queueops X`, unless X is one of Django's own commands, such as migrate."""
    manage(shorthand=True)


def manage(*, shorthand: bool = False) -> None:
    program, *words = sys.argv
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "queueops.site.settings")
    subcommand = words[1:2] if words[:1] == ["queueops"] else words[:1]
    if subcommand == ["serve"] and "--demo" in words:
        # The demo has a database of its own, which the settings must know before any option is parsed.
        os.environ["QUEUEOPS_DEMO"] = "1"
    try:
        _apply_django_options(words)
        database = _default_database()
        # Restore is the way out of a ruined database, and does not open it.
        if database.get("ENGINE") == environment.SQLITE and subcommand != ["restore"]:
            ownership.check(str(database["NAME"]))
        django.setup()
        if shorthand and not (words and words[0] in {"help", *get_commands()}):
            words.insert(0, "queueops")
        execute_from_command_line([program, *words])
    except (ImproperlyConfigured, DatabaseError) as error:
        if "--traceback" in words:
            raise
        sys.exit(f"Database error: {error}" if isinstance(error, DatabaseError) else f"Error: {error}")


def _default_database() -> dict[str, Any]:
    name = os.environ["DJANGO_SETTINGS_MODULE"]
    try:
        return dict(settings.DATABASES.get("default", {}))
    except ModuleNotFoundError as error:
        raise ImproperlyConfigured(
            f"Cannot import the settings {name!r}: {error}. For the standalone site, unset DJANGO_SETTINGS_MODULE; "
            "in a Django project, use its own `manage.py queueops`."
        ) from error


def _apply_django_options(words: list[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    handle_default_options(parser.parse_known_args(words)[0])
