"""Pointing Django's default alias at one test database after another."""

import contextlib
import copy
from dataclasses import dataclass

from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import connection, connections, transaction

from tests.support.servers import ALL_SERVERS, Storage

NAME = "queueops"
WRITTEN_BY_MIGRATE = {"auth_permission", "django_content_type"}


@dataclass(frozen=True)
class Database:
    name: str  # "sqlite", "postgresql", "mariadb" or "mysql"
    server: Storage
    settings: dict  # Its entry for settings.DATABASES.

    @property
    def url(self):
        return self.server.url(NAME)

    def drop_connections(self):
        """Have the server end every session. The test's own connects again when it is next used."""
        connection.close()
        self.server.drop_connections()


class Databases(contextlib.ExitStack):
    """Starts and migrates each kind of database when it is first asked for, and removes them all at the end."""

    def __init__(self):
        super().__init__()
        self.started = {}

    def get(self, name):
        if name not in self.started:
            server = self.enter_context(ALL_SERVERS[name]())
            database = Database(name, server, server.create_database(NAME))
            with connected_to(database.settings):
                call_command("migrate", verbosity=0, skip_checks=True)
            self.started[name] = database
        return self.started[name]


def point_at(settings, alias="default"):
    """Make `alias` mean this database, in every thread that connects from now on. None removes the alias."""
    if alias in connections:
        connections[alias].close()
        del connections[alias]
        del connections.settings[alias]
    if settings is not None:
        connections.settings[alias] = connections.configure_settings({"default": copy.deepcopy(settings)})["default"]
    ContentType.objects.clear_cache()


@contextlib.contextmanager
def connected_to(settings, alias="default"):
    previous = connections.settings.get(alias)
    point_at(settings, alias)
    try:
        yield
    finally:
        point_at(previous, alias)


def delete_all_rows():
    """Far cheaper than Django's flush, which truncates and then writes the permissions again."""
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    tables &= set(connection.introspection.table_names())
    with connection.constraint_checks_disabled(), transaction.atomic(), connection.cursor() as cursor:
        for table in tables - WRITTEN_BY_MIGRATE:
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")


@contextlib.contextmanager
def refusing(statement, table, when="1 = 1", *, disk_full=False):
    """Have the database itself refuse each INSERT or UPDATE on the table for which `when` holds of the NEW row.

    With `disk_full`, a server gives the error code that it has for that.
    """
    sqlstate, errno = ("53100", 1114) if disk_full else ("P0001", 1644)
    trigger = f"CREATE TRIGGER refuse BEFORE {statement} ON {table} FOR EACH ROW"
    install, remove = {
        "sqlite": (f"{trigger} WHEN {when} BEGIN SELECT RAISE(ABORT, 'refused'); END", "DROP TRIGGER refuse"),
        "postgresql": (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS "
            f"$$BEGIN RAISE 'refused' USING ERRCODE = '{sqlstate}'; END$$; "
            f"{trigger} WHEN ({when}) EXECUTE FUNCTION refuse()",
            "DROP FUNCTION refuse CASCADE",
        ),
        "mysql": (
            f"{trigger} IF {when} THEN "
            f"SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'refused', MYSQL_ERRNO = {errno}; END IF",
            "DROP TRIGGER refuse",
        ),
    }[connection.vendor]
    with connection.cursor() as cursor:
        cursor.execute(install)
        try:
            yield
        finally:
            cursor.execute(remove)
