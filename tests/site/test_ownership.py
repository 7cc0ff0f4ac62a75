import shutil
import sqlite3
from contextlib import closing

import pytest
from django.core.exceptions import ImproperlyConfigured

from queueops.site import ownership
from tests.site.standalone import MANAGE


def foreign_file(directory, kind):
    directory.mkdir()
    path = directory / "other.db"
    if kind == "text":
        path.write_text("my notes")
        return path
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA journal_mode = {'DELETE' if kind == 'rollback' else 'WAL'}")
        database.execute("CREATE TABLE recipes (name)")
        if kind == "crashed":
            path = directory / "crashed.db"
            shutil.copy(directory / "other.db", path)
            shutil.copy(directory / "other.db-wal", f"{path}-wal")
    return path


def snapshot(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("kind", ["rollback", "wal", "crashed", "text"])
def test_a_foreign_file_is_refused_and_stays_byte_for_byte_the_same(tmp_path, kind):
    path = foreign_file(tmp_path / "theirs", kind)
    before = snapshot(path.parent)
    with pytest.raises(ImproperlyConfigured, match="left untouched"):
        ownership.own(str(path))
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("command", ["migrate", "dbshell", "queueops serve --port 0"])
def test_every_command_refuses_a_foreign_file(site, command):
    path = foreign_file(site.directory / "theirs", "wal")
    before = snapshot(path.parent)
    done = site.run(*command.split(), program=MANAGE, QUEUEOPS_DATABASE_URL=f"sqlite:///{path}")
    assert done.returncode == 1
    assert f"{path} is not a queueops database" in done.stderr
    assert "Traceback" not in done.stderr
    assert snapshot(path.parent) == before


def test_going_through_django_admin_does_not_get_around_the_check(site):
    path = foreign_file(site.directory / "theirs", "rollback")
    before = snapshot(path.parent)
    done = site.run(
        "migrate",
        "--settings=queueops.site.settings",
        program=[MANAGE[0], "-m", "django"],
        QUEUEOPS_DATABASE_URL=f"sqlite:///{path}",
    )
    assert "is not a queueops database" in done.stderr
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("exists_empty", [False, True])
@pytest.mark.parametrize(("version", "journal"), [((3, 40, 1), "delete"), ((3, 51, 3), "wal")])
def test_a_new_or_empty_file_becomes_ours_in_wal_mode_only_if_that_is_safe(
    tmp_path, monkeypatch, exists_empty, version, journal
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    path = tmp_path / "queue.db"
    if exists_empty:
        path.touch()
    ownership.own(str(path))
    assert ownership.check(str(path)) is False
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (journal,)


def test_an_sqlite_that_can_corrupt_a_wal_file_takes_ours_out_of_that_mode_with_its_last_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 3))
    ownership.own(str(tmp_path / "running.db"))
    with closing(sqlite3.connect(tmp_path / "running.db")) as database:
        database.execute("CREATE TABLE latest AS SELECT 42")
        for suffix in ("", "-wal"):  # as a crash leaves them
            shutil.copy(tmp_path / f"running.db{suffix}", tmp_path / f"queue.db{suffix}")

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 40, 1))
    ownership.own(str(tmp_path / "queue.db"))
    with closing(sqlite3.connect(tmp_path / "queue.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        assert database.execute("SELECT * FROM latest").fetchall() == [(42,)]


def test_no_database_is_created_beside_an_orphaned_wal(tmp_path):
    (tmp_path / "queue.db-wal").write_bytes(b"the last changes")
    with pytest.raises(ImproperlyConfigured, match="-wal is still there"):
        ownership.own(str(tmp_path / "queue.db"))
    assert snapshot(tmp_path) == {"queue.db-wal": b"the last changes"}
