import errno
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

import queueops
from queueops.models import Event, Job, Schedule, Worker
from queueops.rules.schedules.cron import Cron
from queueops.store import db
from queueops.store.schedules import declared_schedules
from queueops.store.upkeep.backup import BackupError, backup
from queueops.store.upkeep.restore import restore
from tests.cli.command import cli
from tests.store.puppet import Puppet, ago, mark
from tests.support.databases import connected_to
from tests.support.jobs import fresh, where
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("sqlite")

# Ends the process for real, at the moment the backup calls the named function.
INTERRUPTED = """
import django, os, sys
django.setup()
from django.core.management import call_command
from queueops.store.upkeep import backup
setattr(backup, sys.argv[1], lambda *args: os.kill(os.getpid(), int(sys.argv[2])))
call_command("queueops", "backup", sys.argv[3])
"""
# Writes past this size fail, as they do on a full disk.
CRAMPED = """
import resource, sys
from django.core.management import execute_from_command_line
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
execute_from_command_line(["manage.py", "queueops", *sys.argv[1:]])
"""


def opened(path):
    return connected_to({"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)})


def files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def saved(tmp_path_factory):
    """A backup of one job, in a directory of its own."""
    queueops.enqueue("echo", {"value": "pay 100 EUR"})
    backup(path := tmp_path_factory.mktemp("backups") / "saved.sqlite3")
    return path


@pytest.fixture(params=["backup", "restore"])
def write(request, saved):
    return backup if request.param == "backup" else lambda path, **more: restore(saved, path, **more)


def test_a_backup_taken_while_a_worker_writes_keeps_completed_work_and_quarantines_the_rest(workers, tmp_path):
    held = queueops.enqueue("hold", {"until": str(tmp_path / "never")})
    worker = workers.start()

    def keep_it_busy(*progress):
        queueops.enqueue_many(queueops.get_task("echo").prepare(value=n) for n in range(1000))

    keep_it_busy()
    wait_until(lambda: Job.objects.filter(state="completed").exists())
    before = dict(Job.objects.filter(state="completed").values_list("id", "result_json"))
    backup(tmp_path / "backup.sqlite3", keep_it_busy)
    worker.kill()
    restore(tmp_path / "backup.sqlite3", tmp_path / "new.sqlite3")

    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {
        "backup.sqlite3": 0o600,
        "new.sqlite3": 0o600,
    }
    with opened(tmp_path / "new.sqlite3"):
        completed = dict(Job.objects.filter(state="completed").values_list("id", "result_json"))
        assert before.items() <= completed.items()
        assert set(Event.objects.filter(kind="completed").values_list("job_id", flat=True)) == set(completed)
        assert Job.objects.filter(state="quarantined", reason="restored").count() == 1001 - len(completed)
        assert (fresh(held).token, fresh(held).lease_expires_at) == (None, None)
        assert not Worker.objects.exists()


def test_a_public_id_finds_its_job_after_a_restore(saved, tmp_path):
    job = Job.objects.get()
    restore(saved, tmp_path / "new.sqlite3")
    with opened(tmp_path / "new.sqlite3"):
        assert where(queueops.get_job(job.public_id)) == "quarantined restored"


def test_restore_quarantines_every_unfinished_state_and_resumes_schedules_from_now(tmp_path):
    jobs = {}
    for ending in ("returned", "cancelled", "error", "permanent"):
        jobs[ending] = queueops.enqueue("fail")
        Puppet().work(ending)
    jobs["running"] = queueops.enqueue("echo")
    mark(Puppet().claim_one(), "start", "charge")
    jobs |= {"ready": queueops.enqueue("echo"), "scheduled": queueops.enqueue("echo", run_after=60)}
    declared_schedules.declare({"nightly": Cron("0 3 * * *", "UTC")})
    Schedule.objects.update(next_at=ago(3 * 86400))

    cli("backup", tmp_path / "backup")
    untouched = (tmp_path / "backup").read_bytes()
    out = cli("restore", tmp_path / "backup", tmp_path / "new").out
    assert "Quarantined 5 unfinished jobs" in out
    assert f"DATABASES['default']['NAME'] = '{tmp_path / 'new'}'" in out
    assert (tmp_path / "backup").read_bytes() == untouched
    assert where(jobs["ready"]) == "ready", "the live database is as it was"

    with opened(tmp_path / "new"):
        assert [where(job) for job in jobs.values()] == ["completed", "cancelled", *["quarantined restored"] * 5]
        assert "It was dead (error)" in jobs["error"].events.get(kind="restored").note
        assert Schedule.objects.get().next_at > db.now()
        assert Puppet().claim() == []

        done = cli("requeue", "--restored", "--json", code=4)
        assert done.json["changed"] == [jobs[name].id for name in ("error", "ready", "scheduled")]
        assert f"Job {jobs['running'].id} has an open step" in done.err
        assert where(jobs["permanent"]) == "quarantined restored"


def test_restore_can_put_back_a_live_database_that_is_gone(saved, tmp_path):
    with opened(tmp_path / "live"):
        assert "the next start uses it" in cli("restore", saved, tmp_path / "live").out
        assert Job.objects.get().kwargs == {"value": "pay 100 EUR"}


def test_a_worker_refuses_a_backup_that_was_copied_into_place_until_after_restore(saved, workers, tmp_path):
    copy = shutil.copy(saved, tmp_path / "live.sqlite3")
    workers.database_settings = {**workers.database_settings, "NAME": str(copy)}
    worker = workers.start("--burst")
    assert worker.wait() == 1
    assert "is a backup" in worker.output
    with opened(copy):
        assert Job.objects.get().state == "ready"
        cli("after-restore", "--yes")
        workers.burst()
        assert Job.objects.get().state == "quarantined"


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
@pytest.mark.parametrize("appears", ["before", "meanwhile"])
def test_nothing_at_the_destination_is_overwritten(write, tmp_path, suffix, appears):
    def appear(*progress):
        (tmp_path / f"new{suffix}").write_bytes(b"precious")

    queueops.enqueue_many(queueops.get_task("echo").prepare() for _ in range(500 if appears == "meanwhile" else 0))
    if appears == "before":
        appear()
    with pytest.raises(BackupError, match="exists"):
        write(tmp_path / "new", progress=appear)
    assert files(tmp_path) == {f"new{suffix}": b"precious"}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_at_the_last_instant_is_not_overwritten(write, tmp_path, monkeypatch, has_links):
    real = os.link

    def link(draft, destination):
        if destination.name == "taken":
            destination.write_bytes(b"precious")
        if not has_links:
            raise OSError(errno.EPERM, "Operation not permitted")
        real(draft, destination)

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(BackupError, match="exists"):
        write(tmp_path / "taken")
    assert files(tmp_path) == {"taken": b"precious"}
    write(tmp_path / "free")
    assert b"pay 100 EUR" in files(tmp_path)["free"]


def test_a_dangling_link_and_a_missing_directory_are_refused(write, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(BackupError, match="already exists"):
        write(tmp_path / "link")
    with pytest.raises(BackupError, match="There is no directory"):
        write(tmp_path / "missing/new")
    assert os.listdir(tmp_path) == ["link"]


def unrelated(data):
    with closing(sqlite3.connect(":memory:")) as other:
        other.execute("CREATE TABLE recipes (name)")
        return other.serialize()


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: b"my notes", id="text"),
        pytest.param(unrelated, id="unrelated"),
        pytest.param(lambda data: data[: len(data) // 2], id="half"),
        pytest.param(lambda data: data[:-1], id="one byte short"),
        pytest.param(lambda data: data[:8192] + bytes(8192) + data[16384:], id="zeroed pages"),
        pytest.param(lambda data: data.replace(b"pay 100 EUR", b"pay 900 EUR"), id="one changed digit"),
    ],
)
def test_a_bad_source_restores_nothing_and_leaves_no_file(saved, tmp_path, spoil):
    saved.write_bytes(spoil(saved.read_bytes()))
    before = files(saved.parent)
    assert "not a backup" in cli("restore", saved, tmp_path / "new", code=1).err
    assert files(tmp_path) == {}
    assert files(saved.parent) == before


@pytest.mark.parametrize(
    ("number", "at"), [(signal.SIGKILL, "checksum"), (signal.SIGKILL, "_sync"), (signal.SIGTERM, "checksum")]
)
def test_a_killed_backup_leaves_nothing_that_could_pass_for_one(workers, tmp_path, number, at):
    assert workers.python("-c", INTERRUPTED, at, int(number), tmp_path / "backup").wait() != 0
    left = list(tmp_path.iterdir())
    assert [path.suffix for path in left] == ([".partial"] if number == signal.SIGKILL else [])
    for path in left:
        with pytest.raises(BackupError, match="interrupted"):
            restore(path, tmp_path / "new")


@pytest.mark.parametrize("command", ["backup", "restore"])
def test_running_out_of_room_leaves_no_file(workers, saved, tmp_path, command):
    process = workers.python("-B", "-c", CRAMPED, command, *[saved] * (command == "restore"), tmp_path / "new")
    assert process.wait() == 1
    assert f"Could not write {tmp_path / 'new'}" in process.output
    assert files(tmp_path) == {}
