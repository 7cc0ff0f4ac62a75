"""Reading tables that may be older than this checkout's models."""

from django.db import connection

from queueops.models import Event, Job
from tests.support.waiting import wait_until


def columns(table):
    with connection.cursor() as cursor:
        return [column.name for column in connection.introspection.get_table_description(cursor, table)]


def layout():
    """The columns of each table of queueops, as the database has them now."""
    return {table: columns(table) for table in connection.introspection.table_names() if table.startswith("queueops_")}


def snapshot(layout):
    """Those columns of every row, straight from the driver, by table and primary key."""
    tables = {}
    with connection.cursor() as cursor:
        for table, names in layout.items():
            key = connection.introspection.get_primary_key_column(cursor, table)
            # With the table's name, or SQLite would take a column that has gone for a string.
            selected = ", ".join(f"{table}.{connection.ops.quote_name(name)}" for name in names)
            cursor.execute(f"SELECT {selected} FROM {table}")
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
            tables[table] = {row[key]: row for row in rows}
    return tables


def state(job_id):
    """Its state and reason, such as "dead error"."""
    return " ".join(Job.objects.values_list("state", "reason").get(id=job_id)).strip()


def wait_for_states(ids, expected):
    """Both are dicts by the jobs' names."""

    def found():
        return {name: state(ids[name]) for name in expected}

    try:
        wait_until(lambda: found() == expected, interval=0.1)
    except AssertionError:
        wrong = {name: where for name, where in found().items() if where != expected[name]}
        raise AssertionError(f"{wrong} should be { {name: expected[name] for name in wrong} }") from None


def kinds(job_id):
    return list(Event.objects.filter(job_id=job_id).values_list("kind", flat=True))
