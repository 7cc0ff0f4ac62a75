"""Checks of the queue's database."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import DEFAULT_DB_ALIAS, Error, connections, router

from queueops.rules.sqlite_options import wal_is_safe
from queueops.store import db
from queueops.store.upkeep import flaws
from queueops.store.vendors import VENDORS

Messages = list[checks.CheckMessage]


@checks.register("queueops")
def check_database(**kwargs: Any) -> Messages:
    alias = db.alias()
    if alias not in connections:
        return [checks.Error(f"A router sends queueops to {alias!r}, which is not in DATABASES.", id="queueops.E003")]
    found: Messages = []
    # Without a database ("unknown"), as while an image is built, commands such as collectstatic must still run.
    if (vendor := connections[alias].vendor) not in (*VENDORS, "unknown"):
        text = f"queueops runs on SQLite, PostgreSQL, MySQL and MariaDB, but the database {alias!r} is {vendor}."
        found.append(checks.Error(text, id="queueops.E003"))
    if alias != DEFAULT_DB_ALIAS:
        found.append(
            checks.Warning(
                f"Jobs are stored in the database {alias!r}, so an enqueue does not commit or roll back with a "
                "transaction on 'default', and atomic=True does not cover writes there.",
                "Enqueue in transaction.on_commit(), and add this check to SILENCED_SYSTEM_CHECKS.",
                id="queueops.W001",
            )
        )
    models = apps.get_app_config("queueops").get_models()
    if apart := [model.__name__ for model in models if not router.allow_migrate_model(alias, model)]:
        text = f"Jobs are stored in the database {alias!r}, but a router keeps the table of {apart[0]} out of it."
        found.append(checks.Error(text, "Route the whole app by its label, 'queueops'.", id="queueops.E004"))
    return found


@checks.register("queueops", checks.Tags.database)
def check_server(databases: Sequence[str] | None = None, **kwargs: Any) -> Messages:
    """Runs with ``migrate`` and ``check --database``. It only warns, so that the project can still be migrated."""
    alias = db.alias()
    if alias not in (databases or ()) or connections[alias].vendor not in VENDORS:
        return []
    try:
        found = flaws.find()
    except Error:  # whatever needs the database will say that it is away
        return []
    return [
        checks.Warning(f"No worker will start. {flaw.problem}", flaw.remedy, id="queueops.W011")
        if flaw.fatal
        else checks.Warning(flaw.problem, flaw.remedy, id="queueops.W012")
        for flaw in found
    ]


@checks.register("queueops", deploy=True)
def check_sqlite(**kwargs: Any) -> Messages:
    alias = db.alias()
    if alias not in connections or connections[alias].vendor != "sqlite":
        return []
    return list(_sqlite_advice(alias, connections[alias].settings_dict["OPTIONS"]))


def _sqlite_advice(alias: str, options: dict[str, Any]) -> Iterator[checks.CheckMessage]:
    where = f"DATABASES[{alias!r}]['OPTIONS']"
    pragmas = "".join(options.get("init_command", "").lower().split())
    uses_wal = "journal_mode=wal" in pragmas
    if uses_wal and not wal_is_safe():
        yield checks.Warning(
            f"SQLite {sqlite3.sqlite_version} has the WAL-reset bug: in WAL mode, two connections that write and "
            "checkpoint at the same instant can, very rarely, corrupt the file.",
            "Use a Python linked against SQLite 3.51.3 or later (or 3.50.7, or 3.44.6), or set journal_mode=DELETE.",
            id="queueops.W002",
        )
    if not uses_wal and wal_is_safe():
        yield checks.Warning(
            "SQLite is not set to WAL mode, so workers and web requests wait for each other even to read.",
            f"Set {where}['init_command'] to 'PRAGMA journal_mode=WAL'.",
            id="queueops.W003",
        )
    if str(options.get("transaction_mode", "IMMEDIATE")).upper() not in ("IMMEDIATE", "EXCLUSIVE"):
        yield checks.Warning(
            "A transaction of yours that reads and then writes fails at once with 'database is locked' if a worker "
            "writes in between.",
            f"Remove {where}['transaction_mode'], or set it to 'IMMEDIATE'.",
            id="queueops.W004",
        )
