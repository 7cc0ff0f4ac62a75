"""An executor process, as its coordinator holds it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from queueops import identity
from queueops.channel import Message, Reader, pack
from queueops.executor.boot import Project

_EXECUTOR = "import sys; sys.path.append(sys.argv[2]); from queueops.executor.boot import main; main()"
# It sits in the executor's process group and kills the group when the coordinator's end of its stdin closes.
# That works after kill -9, and while a handler holds the GIL.
_WATCHDOG = (
    "import os, signal as s; [s.signal(n, s.SIG_IGN) for n in (s.SIGHUP, s.SIGINT, s.SIGTERM)]; "
    "os.read(0, 1); os.killpg(0, s.SIGKILL)  # queueops watchdog"
)


class ExecutorProcess:
    def __init__(self, project: Project) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _EXECUTOR, str(theirs.fileno()), str(Path(__file__).parents[2])]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )
        self.pid = self._process.pid
        try:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-IS", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=self.pid
            )
        except BaseException:
            self._process.kill()
            self._process.wait()
            raise
        self.started = identity.start_ticks(self.pid)
        self.stats = psutil.Process(self.pid)
        self.socket.setblocking(False)  # an executor that has stopped reading must not stop the coordinator
        self.hung_up = False
        self.outbox = bytearray()
        self._reader = Reader(self.socket)
        self.send("boot", project)

    def send(self, *message: Any) -> None:
        self.outbox += pack(*message)
        self.flush()

    def flush(self) -> None:
        with suppress(OSError):  # full, or dead; either way the next look finds out
            del self.outbox[: self.socket.send(self.outbox)]

    def receive(self) -> list[Message]:
        messages: list[Message] = []
        try:
            while len(messages) < 5000:
                messages += self._reader.read()
        except BlockingIOError:
            pass
        except EOFError:
            self.hung_up = True
        return messages

    def memory(self) -> int:
        try:
            return self.stats.memory_info().rss
        except psutil.Error:
            return 0

    def kill(self) -> None:
        """Kill the whole process group. Until ``close``, the unreaped watchdog keeps its id from being reused."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()

    def death(self) -> str | None:
        """How it died, or None while it lives."""
        if self.hung_up:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.02)
        code = self._process.poll()
        if code is None:
            return None
        if code >= 0:
            return f"exited with code {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        return f"was killed by {name}" + (" (out of memory?)" if -code == signal.SIGKILL else "")

    def close(self) -> None:
        self.kill()
        self.socket.close()
        for process in (self._process, self._watchdog):
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1) if process.stdin else process.wait(1)
