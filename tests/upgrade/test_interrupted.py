"""A migration that was cut off can be run again."""

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.db.transaction import TransactionManagementError

from tests.support.databases import point_at
from tests.upgrade.history import assert_pages_open
from tests.upgrade.rows import as_released, layout, snapshot
from tests.upgrade.test_work_under_way import begin_work

pytestmark = [pytest.mark.ci, pytest.mark.releases("0.2.0")]

CHANGES = ("ALTER", "CREATE", "DROP", "RENAME")


class CutOff(Exception):
    pass


def migrate():
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes("queueops"))


def cutting_off_once_at_each_statement():
    """After each change of a table, after each write of rows, and before each migration is put on record."""
    seen = set()

    def wrapper(execute, sql, params, many, context):
        is_record = sql.startswith("INSERT") and MigrationRecorder.Migration._meta.db_table in sql
        statement = (sql, params[1]) if is_record else sql
        if statement in seen or not sql.startswith((*CHANGES, "INSERT", "UPDATE", "DELETE")):
            return execute(sql, params, many, context)
        seen.add(statement)
        if not is_record:
            execute(sql, params, many, context)
        raise CutOff

    return wrapper


def schema():
    with connection.cursor() as cursor:
        return {
            table: (
                {
                    (column.name, column.null_ok)
                    for column in connection.introspection.get_table_description(cursor, table)
                },
                {
                    name
                    for name in connection.introspection.get_constraints(cursor, table)
                    if name.startswith("queueops")
                },
            )
            for table in layout()
        }


def test_the_migrations_that_need_a_stop_can_be_cut_off_anywhere_and_run_again(database, old, switch_database):
    ids = begin_work(old)
    released = layout()
    before = snapshot(released)
    call_command("migrate", "queueops", "0023", verbosity=0, skip_checks=True)

    cuts = 0
    wrapper = cutting_off_once_at_each_statement()
    while True:
        try:
            with connection.execute_wrapper(wrapper):
                migrate()
            break
        except (CutOff, TransactionManagementError):  # SQLite's schema editor raises the second while it gives up.
            cuts += 1
            point_at(connection.settings_dict)  # It drops the connection, as a killed process does.
            assert cuts < 500

    assert cuts > 50
    assert as_released(released) == before
    assert_pages_open(ids.values())
    interrupted = schema()
    switch_database()
    migrate()
    assert interrupted == schema()


def test_only_an_empty_queue_can_be_migrated_backwards(database, old, new):
    new.manage("migrate")
    call_command("migrate", "queueops", "zero", verbosity=0, skip_checks=True)
    assert layout() == {}

    new.manage("migrate")
    new.script("enqueue", ["echo", {}, {}])
    before = snapshot(layout())
    with pytest.raises(IrreversibleError, match="restore the backup"):
        call_command("migrate", "queueops", "0023", verbosity=0, skip_checks=True)
    assert snapshot(layout()) == before
