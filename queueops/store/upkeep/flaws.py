"""Ways to set a database server up that Django accepts, but that harm the queue. The checks and workers name them."""

from collections.abc import Iterator
from dataclasses import dataclass

from queueops.store import db
from queueops.store.vendors import mysql_columns
from queueops.store.vendors.base import Vendor

_LOST = "A job's error, log or step name is not stored if it has another character, such as an emoji."


@dataclass(frozen=True)
class Flaw:
    problem: str
    remedy: str
    fatal: bool = False  # no worker may start


def find() -> list[Flaw]:
    vendor = db.vendor()
    if vendor.connection.vendor == "mysql":
        return [*_of_mysql_server(vendor), *_of_mysql_tables(vendor)]
    if vendor.connection.vendor == "postgresql":
        return list(_of_postgresql(vendor))
    return []


def _of_postgresql(vendor: Vendor) -> Iterator[Flaw]:
    [(encoding,)] = vendor.fetch("SHOW server_encoding")
    if encoding != "UTF8":
        yield Flaw(
            f"The database's encoding is {encoding}. {_LOST}",
            "Dump it, and restore it into a database made with ENCODING 'UTF8'.",
        )


def _of_mysql_server(vendor: Vendor) -> Iterator[Flaw]:
    where = f"DATABASES[{vendor.connection.alias!r}]['OPTIONS']"
    names = ("log_bin", "sql_log_bin", "binlog_format", "character_set_connection")
    session = dict(vendor.fetch("SHOW SESSION VARIABLES WHERE variable_name IN %s", [names]))
    if not vendor.connection.features.has_select_for_update_skip_locked:
        yield Flaw("Workers need SKIP LOCKED.", "Use MySQL 8.0 or MariaDB 10.6, or a later one.", fatal=True)
    if session.get("binlog_format") == "STATEMENT" and session["log_bin"] == session["sql_log_bin"] == "ON":
        yield Flaw(
            "The server has binlog_format=STATEMENT, which refuses every write under READ COMMITTED, as workers use.",
            "Set binlog_format to ROW or MIXED.",
            fatal=True,
        )
    charset = session["character_set_connection"]
    if charset != "utf8mb4":
        yield Flaw(f"The connection's character set is {charset}. {_LOST}", f"Set {where}['charset'] to 'utf8mb4'.")
    # MariaDB's client library does not enforce REQUIRED.
    required = vendor.connection.settings_dict["OPTIONS"].get("ssl_mode") == "REQUIRED"
    if required and not any(cipher for _, cipher in vendor.fetch("SHOW SESSION STATUS LIKE 'Ssl_cipher'")):
        yield Flaw(
            "The connection is not encrypted, although its SSL mode is REQUIRED.",
            "Turn TLS on at the server, and use the mode VERIFY_IDENTITY, which every client library enforces.",
        )


def _of_mysql_tables(vendor: Vendor) -> Iterator[Flaw]:
    for table, engine in vendor.fetch(
        "SELECT t.table_name, t.engine FROM information_schema.tables t JOIN information_schema.engines e "
        "ON e.engine = t.engine WHERE t.table_schema = DATABASE() AND t.table_name LIKE 'queueops\\_%%' "
        "AND e.transactions = 'NO' ORDER BY 1"
    ):
        yield Flaw(
            f"The table {table} uses {engine}, which has no transactions, so jobs could be lost or run twice.",
            f"Run: ALTER TABLE {table} ENGINE=InnoDB",
            fatal=True,
        )
    unfit = mysql_columns.unfit(vendor.connection)
    if unfit:
        columns = []
        for table, names in unfit.items():
            columns += [f"{table}.{name}" for name in names]
        columns.sort()
        yield Flaw(
            f"Text columns of the queue ({len(columns)}, such as {columns[0]}) are not in utf8mb4, or have lost their "
            "exact collation. A job's error or log is lost if it has an emoji, or two names can be taken for one.",
            "Stop the workers, since this rewrites the tables, and run: "
            'manage.py shell -c "from queueops.store.schema import convert_text_columns as c; c()"',
        )
