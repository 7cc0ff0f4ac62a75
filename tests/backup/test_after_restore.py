import subprocess

import pytest
from django.core.management import call_command
from django.db import connection, transaction

import queueops
from queueops import identity
from queueops.models import Audit, Job, Log, Worker
from queueops.store import workers as registrations
from queueops.store.upkeep import origin
from tests.cli.command import cli
from tests.site.standalone import Site
from tests.store.puppet import Puppet, ago
from tests.support import board as boards
from tests.support.databases import connected_to
from tests.support.jobs import fresh, reaches, where
from tests.support.programs import require_program
from tests.upgrade.backups import back_up, load


@queueops.task
def note_the_run():
    boards.board.note("runs", True)


def test_it_asks_first_and_changes_nothing_without_a_yes(database):
    job = queueops.enqueue("echo")
    for answer in (b"", b"no\n"):
        assert "will quarantine 1 unfinished job" in cli("after-restore", stdin=answer, code=1).err
        assert where(job) == "ready"
    done = cli("after-restore", "--json", "--actor", "ann", stdin=b"yes\n")
    assert done.json == {"quarantined": [{"task": "echo", "was": "ready", "count": 1}]}
    assert where(job) == "quarantined restored"
    assert Audit.objects.filter(action="restore", actor="ann").exists()


def test_it_refuses_while_a_worker_here_exists_or_one_elsewhere_has_a_fresh_heartbeat(database):
    job = queueops.enqueue("echo")
    Puppet("elsewhere").claim_one()
    assert "Worker elsewhere may be alive" in cli("after-restore", "--yes", code=1).err

    here = identity.registration()
    here.slots = 1
    registrations.register(here, 30)
    Worker.objects.update(expires_at=ago(1))
    assert f"Worker {here.id} may be alive" in cli("after-restore", "--yes", code=1).err
    assert where(job) == "running"

    registrations.deregister(here.id)
    cli("after-restore", "--yes")
    assert where(job) == "quarantined restored"
    assert not Worker.objects.exists()


@pytest.mark.databases("postgresql")
def test_a_real_pg_dump_comes_back_without_repeating_what_ran_since(database, workers, tmp_path):
    done = queueops.enqueue("echo")
    Puppet().work(result="kept")
    running = queueops.enqueue("echo")
    claim = Puppet().claim_one()
    waiting = queueops.enqueue("echo")
    Worker.objects.update(expires_at=ago(1))
    subprocess.run([require_program("pg_dump"), "-Fc", "-f", tmp_path / "dump", database.url], check=True)
    assert Puppet().settle(claim) == Puppet().work() == "completed"
    assert "pg_dump" in cli("backup", tmp_path / "backup", code=1).err

    workers.database_settings = database.server.create_database("restored")
    url = database.server.url("restored")
    subprocess.run([require_program("pg_restore"), "-d", url, tmp_path / "dump"], check=True)
    with connected_to(workers.database_settings):
        cli("after-restore", "--yes")
        assert Puppet().settle(claim) is None, "a lease from before the restore is worth nothing"
        new = queueops.enqueue("echo")
        workers.burst()
        assert (fresh(done).result, where(new)) == ("kept", "completed")
        assert where(running) == where(waiting) == "quarantined restored"
        assert Job.objects.count() == 4


@pytest.mark.slow
def test_the_standalone_site_restores_over_a_corrupt_database_and_says_how_to_switch(tmp_path):
    with Site(tmp_path) as site:
        site.run("migrate", check=True)
        site.run("enqueue", "mine.greet", check=True)
        site.run("backup", "last night.sqlite3", check=True)
        (site.home / "queue.sqlite3").write_bytes(b"\xff" * 4096)
        out = site.run("restore", "last night.sqlite3", "new file.sqlite3", check=True).stdout
        url = out.partition("export QUEUEOPS_DATABASE_URL=")[2].split()[0]
        assert "is quarantined (restored)" in site.run("show", 1, check=True, QUEUEOPS_DATABASE_URL=url).stdout

        refused = site.run("serve", "--port", 0, QUEUEOPS_DATABASE_URL="sqlite:///last night.sqlite3")
        assert (refused.returncode, "is a backup" in refused.stderr) == (1, True)


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.parametrize(("answer", "end"), [("--yes", "quarantined restored"), ("--moved", "completed")])
def test_workers_refuse_a_loaded_dump_until_a_person_says_restored_or_moved(database, workers, tmp_path, answer, end):
    with connected_to(database.server.create_database(f"original{answer[2:]}")):
        call_command("migrate", verbosity=0, skip_checks=True)
        job = queueops.enqueue("echo")
        upkeep = {"postgresql": "VACUUM (FULL, FREEZE)", "mysql": "OPTIMIZE TABLE"}[connection.vendor]
        connection.cursor().execute(f"{upkeep} queueops_dump_guard")
        assert not origin.is_a_copy()
        back_up(None, tmp_path / "dump")
    workers.database_settings = database.server.create_database(f"copy{answer[2:]}")
    with connected_to(workers.database_settings):
        load(tmp_path / "dump")
        refusing = workers.start()
        assert (refusing.wait(), where(job)) == (1, "ready")
        assert "`queueops after-restore`" in refusing.output and "--moved" in refusing.output
        assert "after-restore" in cli("status").out and "after-restore" in cli("health", "--min-workers", 0, code=1).out
        cli("after-restore", answer, "--actor", "ann")
        workers.burst()
        assert where(job) == end and Audit.objects.filter(actor="ann").count() == 1


@pytest.mark.slow
@pytest.mark.databases("postgresql", "mariadb")
def test_a_running_worker_repeats_nothing_of_a_dump_that_is_loaded_under_it(database, workers, board, tmp_path):
    workers.database_settings = database.server.create_database("overwritten")
    with connected_to(workers.database_settings):
        call_command("migrate", verbosity=0, skip_checks=True)
        job = note_the_run.enqueue()
        # The tables after the jobs take a while to load.
        Log.objects.bulk_create(Log(job_id=job.id, token=token, text="x" * 100) for token in range(50_000))
        back_up(None, tmp_path / "dump")
        worker = workers.start(tasks=[__name__])
        reaches(job, "completed")
        connection.close()
        load(tmp_path / "dump", *["--clean"] * (connection.vendor == "postgresql"))
        assert worker.wait() == 1 and "after-restore" in worker.output
        assert board.notes("runs") == [True]


@pytest.mark.databases("postgresql")
def test_a_dump_that_is_still_being_loaded_counts_as_a_copy(database):
    assert not origin.is_a_copy()
    with transaction.atomic():
        connection.cursor().execute("ALTER TABLE queueops_dump_guard DROP CONSTRAINT queueops_dump_guard_pkey")
        assert origin.is_a_copy()
        transaction.set_rollback(True)
