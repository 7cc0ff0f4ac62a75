"""Who a process is, and what the operating system can prove about another worker's processes."""

import functools
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from queueops.fields import SECOND, to_micros
from queueops.models import Worker
from queueops.rules.failures import liveness
from queueops.rules.failures.liveness import Finding, Sighting, Verdict
from queueops.rules.text import storable


@dataclass(frozen=True)
class PidSpace:
    """Pids mean the same to two processes only if all of this is the same."""

    host: str
    boot_id: str
    pid_namespace: str


@functools.cache
def here() -> PidSpace:
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        boot_id = _boot_id_without_proc()
        # On a system with namespaces, and no way to read ours, trust nothing.
        namespace = secrets.token_hex(8) if psutil.LINUX else ""
    return PidSpace(storable(socket.gethostname(), 255), boot_id, namespace)


def _boot_id_without_proc() -> str:
    """macOS names each boot. The boot time is a last resort, because it moves when the clock is set."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])  # A service's PATH may lack it.
    if sysctl := shutil.which("sysctl", path=path):
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run([sysctl, "-n", "kern.bootsessionuuid"], capture_output=True, text=True, timeout=5)
            if answer.returncode == 0 and answer.stdout.strip():
                return answer.stdout.strip()
    return f"{psutil.boot_time():.0f}"


def registration() -> Worker:
    """An unsaved row that says who this process is, under a new id."""
    place, pid = here(), os.getpid()
    return Worker(
        id=f"{place.host[:64]}:{pid}:{secrets.token_hex(4)}",
        host=place.host,
        boot_id=place.boot_id,
        pid_namespace=place.pid_namespace,
        pid=pid,
        pid_started=start_ticks(pid),
    )


def judge(worker: Worker, now: datetime) -> Finding:
    """``now`` is the database's time."""
    place = here()
    for differs, where in (
        (worker.host != place.host, f"on another host, {worker.host}"),
        (worker.boot_id != place.boot_id, f"under another boot of {worker.host}"),
        (worker.pid_namespace != place.pid_namespace, f"in another PID namespace on {worker.host}"),
    ):
        if differs:
            return Finding(Verdict.UNKNOWN, f"pid {worker.pid} registered {where}, so only its heartbeat can tell")
    stale = to_micros(worker.expires_at) <= to_micros(now)
    registered_for = (to_micros(now) - to_micros(worker.started_at)) / SECOND

    def look_at(pid: int, started: str, registered_for: float) -> Finding:
        seen = sight(pid, with_age=stale)
        who = f"pid {pid} on {worker.host}"
        return liveness.judge_process(who, started, seen, registered_for=registered_for, stale=stale)

    runworker = look_at(worker.pid, worker.pid_started, registered_for)
    # An executor may be much younger than the registration, but not than the heartbeat that listed it.
    listed_for = (to_micros(now) - to_micros(worker.heartbeat_at)) / SECOND
    executors = worker.executors if runworker.verdict is Verdict.DEAD else []
    return liveness.judge_worker(runworker, [look_at(pid, started, listed_for) for pid, started in executors])


def sight(pid: int, *, with_age: bool) -> Sighting:
    if os.name != "posix":
        return Sighting(exists=True)  # on Windows, signal 0 is Ctrl-C
    try:
        os.kill(pid, 0)
    except ProcessLookupError:  # only this means dead: under hidepid, psutil cannot see a live process either
        return Sighting(exists=False)
    except OSError:
        pass
    try:
        process = psutil.Process(pid)
        # A process whose main thread has ended shows as a zombie while its other threads go on.
        zombie = process.status() == psutil.STATUS_ZOMBIE and (not psutil.LINUX or process.num_threads() <= 1)
    except psutil.Error:
        zombie = False
    return Sighting(True, zombie, start_ticks(pid), age(pid) if with_age else None)


def start_ticks(pid: int) -> str:
    """Linux's raw start time. psutil's ``create_time`` is no identity: it moves when the wall clock is stepped."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    except (OSError, IndexError):
        return ""


def age(pid: int) -> float | None:
    try:
        return time.time() - psutil.Process(pid).create_time()
    except psutil.Error:
        pass
    for column in ("etimes=", "etime="):
        try:
            printed = subprocess.run(["ps", "-o", column, "-p", str(pid)], capture_output=True, text=True, timeout=2)
        except (OSError, subprocess.SubprocessError):
            return None
        if (seconds := liveness.parse_elapsed(printed.stdout)) is not None:
            return seconds
    return None
