"""What macOS does differently, imitated."""

import fcntl
import os
import platform
import stat

import psutil

from queueops import identity
from tests.cli.command import cli

F_FULLFSYNC = 51


def test_a_backup_and_its_name_are_pushed_through_the_disks_cache(sqlite, tmp_path, monkeypatch):
    flushed = []

    def note(descriptor, command):
        flushed.append((command, stat.S_ISDIR(os.fstat(descriptor).st_mode)))

    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", note)
    cli("backup", tmp_path / "backup")
    assert flushed == [(F_FULLFSYNC, False), (F_FULLFSYNC, True)]


def test_the_boot_id_stays_when_the_clock_is_set(tmp_path, monkeypatch):
    def no_proc(path):
        raise FileNotFoundError(path)

    sysctl = tmp_path / "sysctl"
    sysctl.write_text('#!/bin/sh\n[ "$*" = "-n kern.bootsessionuuid" ] && echo 0F2C-77AB\n')
    sysctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "readlink", no_proc)
    for boot_time in (1000, 1007):
        monkeypatch.setattr(psutil, "boot_time", lambda boot_time=boot_time: boot_time)
        assert identity.here.__wrapped__().boot_id == "0F2C-77AB"
