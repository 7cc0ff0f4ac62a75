"""Verdicts on real processes."""

import os
import shutil
import subprocess
from datetime import timedelta

import psutil
import pytest
from django.utils import timezone

from queueops import identity
from tests.support.programs import require_program
from tests.support.waiting import wait_until


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "120"]) as sleeper:
        yield sleeper
        sleeper.kill()


def judge(process, *, registered_for=0, stale=False, **facts):
    now, worker = timezone.now(), identity.registration()
    worker.pid, worker.pid_started = process.pid, identity.start_ticks(process.pid)
    worker.started_at = worker.heartbeat_at = now - timedelta(seconds=registered_for)
    worker.expires_at = now + timedelta(seconds=-1 if stale else 30)
    vars(worker).update(facts)
    return identity.judge(worker, now)


def without_psutil(monkeypatch):
    def deny(self):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "create_time", deny)


def test_a_process_is_alive_until_it_is_a_zombie_or_gone(process):
    assert judge(process, stale=True).verdict == "alive"
    process.kill()
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE)
    assert "zombie" in judge(process).evidence
    process.wait()
    assert (judge(process).verdict, "no longer exists" in judge(process).evidence) == ("dead", True)


def test_a_dead_runworker_process_with_a_live_executor_is_not_a_dead_worker(process):
    process.kill()
    process.wait()
    assert judge(process, executors=[[os.getpid(), identity.start_ticks(os.getpid())]]).verdict == "unverified"


@pytest.mark.parametrize("elsewhere", ["host", "boot_id", "pid_namespace"])
def test_a_missing_pid_proves_nothing_about_a_worker_somewhere_else(process, elsewhere):
    process.kill()
    process.wait()
    assert judge(process, stale=True, **{elsewhere: "another"}).verdict == "unknown"


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux gives a raw start time")
def test_a_reused_pid_is_told_by_its_start_time(process):
    assert judge(process, pid_started="1").verdict == "dead"
    assert judge(process, registered_for=3600, stale=True).verdict == "alive"


@pytest.mark.parametrize("source", ["psutil", "ps etimes", "ps etime"])
def test_without_a_start_time_a_reused_pid_is_told_by_its_age(process, source, monkeypatch, tmp_path):
    if source != "psutil":
        without_psutil(monkeypatch)
        ps = require_program("ps")
    if source == "ps etime":  # As on macOS, whose ps has no etimes.
        (tmp_path / "ps").write_text(f'#!{shutil.which("sh")}\n[ "$2" = etime= ] && exec {ps} "$@"\n')
        (tmp_path / "ps").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
    assert judge(process, pid_started="", registered_for=3600, stale=True).verdict == "dead"
    assert judge(process, pid_started="", registered_for=3600).verdict == "alive"
    assert judge(process, pid_started="", stale=True).verdict == "alive"


def test_a_process_that_cannot_be_identified_is_never_called_dead(process, monkeypatch, tmp_path):
    without_psutil(monkeypatch)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert judge(process, pid_started="", registered_for=3600, stale=True).verdict == "unverified"
