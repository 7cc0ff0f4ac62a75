"""Servers that Django runs on, set up in a way that harms the queue."""

import contextlib

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connection

from queueops.models import Job
from queueops.store import db, schema
from queueops.worker import preflight
from tests.site.standalone import Site
from tests.support.databases import connected_to
from tests.support.jobs import reaches
from tests.support.servers import free_port
from tests.support.shop.tasks import echo, fail

pytestmark = [pytest.mark.slow, pytest.mark.databases("mariadb")]


def warnings():
    found = checks.run_checks(tags=["queueops"], databases=["default"])
    return "\n".join(f"{message.id} {message.msg} {message.hint}" for message in found)


@pytest.fixture(autouse=True)
def logging_left_alone(caplog):
    caplog.set_level("WARNING", "queueops")  # runworker would otherwise set a level that outlasts the test.


@contextlib.contextmanager
def own_database(database, *, before="SELECT 1"):
    entry = database.server.create_database("flawed")
    try:
        database.server.execute(before)
        with connected_to(entry):
            call_command("migrate", "queueops", verbosity=0)
            yield entry
    finally:
        database.server.drop_database("flawed")


def layout():
    columns = "table_name, column_name, column_type, is_nullable, column_default, character_set_name"
    where = "table_schema = DATABASE() AND table_name LIKE 'queueops%%'"
    return sorted(db.vendor().fetch(f"SELECT {columns} FROM information_schema.columns WHERE {where}"))


@pytest.mark.databases("postgresql", "mariadb")
def test_a_sound_server_or_an_absent_one_gets_no_warning(database):
    assert warnings() == ""
    with connected_to({**database.settings, "PORT": free_port()}):
        assert warnings() == ""


def test_tables_in_utf8mb3_are_named_and_the_advice_mends_them(database, workers, caplog):
    sound = layout()
    with own_database(database, before="ALTER DATABASE flawed CHARACTER SET utf8mb3") as entry:
        job = fail.enqueue("sold out \N{PACKAGE}")
        preflight.check_database()
        for said in (warnings(), caplog.text):
            assert "not in utf8mb4" in said and "convert_text_columns" in said
        settings = {"DATABASES": {"default": entry}}
        advice = warnings().split('"')[1]
        assert workers.manage("shell", "-c", advice, settings=settings).wait() == 0
        assert (warnings(), layout()) == ("", sound)
        workers.burst(settings=settings)
        assert "sold out \N{PACKAGE}" in reaches(job, "dead").error


def test_names_that_lost_their_exact_collation_are_named_and_mended(database):
    with own_database(database):
        echo.using(queue_name="mail").enqueue()
        db.vendor().execute("ALTER TABLE queueops_job CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci")
        assert "queueops.W012" in warnings() and Job.objects.filter(queue="MAIL").exists()
        schema.convert_text_columns()
        assert (warnings(), Job.objects.filter(queue="MAIL").exists()) == ("", False)


def test_a_connection_in_utf8mb3_is_named(database):
    with connected_to({**database.settings, "OPTIONS": {"charset": "utf8"}}):
        assert "['charset'] to 'utf8mb4'" in warnings()


def test_a_table_without_transactions_stops_workers_from_starting(database):
    db.vendor().execute("ALTER TABLE queueops_lock ENGINE=MyISAM")
    try:
        assert "queueops.W011" in warnings()
        with pytest.raises(CommandError, match="ALTER TABLE queueops_lock ENGINE=InnoDB"):
            call_command("runworker", "--burst")
    finally:
        db.vendor().execute("ALTER TABLE queueops_lock ENGINE=InnoDB")


def test_statement_logging_stops_workers_from_starting(database):
    with type(database.server)(arguments=["--log-bin=log", "--binlog-format=STATEMENT"]) as server:
        entry = server.create_database("logged")
        with connected_to(entry):
            assert "queueops.W011" in warnings()
            with pytest.raises(CommandError, match=r"binlog_format=STATEMENT.*ROW or MIXED"):
                call_command("runworker", "--burst")
        with connected_to({**entry, "OPTIONS": {"init_command": "SET SESSION binlog_format = 'ROW'"}}):
            assert warnings() == ""


def test_the_site_connects_with_ssl_mode_in_its_url_and_says_if_that_brings_no_encryption(database, tmp_path):
    done = Site(tmp_path).run("check", "--database=default", QUEUEOPS_DATABASE_URL=f"{database.url}?ssl-mode=required")
    if connection.mysql_is_mariadb:  # Ours has no certificate. Some client libraries refuse that themselves.
        assert "not encrypted" in done.stderr or "SSL is required" in done.stderr, done.stderr
    else:
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.databases("postgresql")
def test_a_postgresql_database_that_is_not_in_utf8_is_named(database):
    database.server.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with connected_to({**database.settings, "NAME": "latin"}):
        assert "encoding is LATIN1" in warnings()
