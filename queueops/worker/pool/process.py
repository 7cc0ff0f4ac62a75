"""An executor process, as its worker holds it."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import cast

import psutil

from queueops import identity, protocol
from queueops.worker.pool.template import UNKNOWN_EXIT, Template
from queueops.worker.project import Project

# The watchdog sits in the executor's process group and kills the group when the worker's end of its stdin closes.
# That works after kill -9, and while a handler holds the GIL.
_WATCHDOG = (
    "import os, signal as s; [s.signal(n, s.SIG_IGN) for n in (s.SIGHUP, s.SIGINT, s.SIGTERM)]; "
    f"os.read(0, 1); os.killpg(0, s.SIGKILL)  # {protocol.WATCHDOG}"
)
_LOOK_EVERY = 0.05  # seconds
_STAYS_STOPPED_AFTER = 50  # looks


class ExecutorProcess:
    def __init__(self, project: Project, template: Template, slots: int) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = template.fork(theirs.fileno()) or _start_afresh(project, theirs.fileno())
        self.pid = self._process.pid
        try:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-IS", "-c", _WATCHDOG], stdin=subprocess.PIPE, process_group=self.pid
            )
        except BaseException:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            raise
        self.started = identity.start_ticks(self.pid)
        self.stats = psutil.Process(self.pid)
        self._socket.setblocking(False)  # an executor that has stopped reading must not stop the worker
        self.hung_up = False
        self.heard_up_to = 0.0  # All that it sent before this time has been received.
        self._torn = False
        self._outlived_socket = False
        self._looked_at = 0.0
        self._times_seen_stopped = 0
        self._unsent = bytearray()
        self._reader = protocol.Reader(self._socket)
        self.send(project.boot._replace(slots=slots))

    def send(self, *messages: protocol.FromWorker) -> None:
        """Send without blocking. Whatever does not fit into the socket now goes at a later ``send`` or ``receive``."""
        for message in messages:
            self._unsent += protocol.pack(message)
        if self._unsent:
            with suppress(OSError):  # full, or dead; either way the next look finds out
                sent = self._socket.send(self._unsent)
                del self._unsent[:sent]

    def receive(self) -> list[protocol.FromExecutor]:
        self.send()
        messages: list[protocol.Message] = []
        began = time.monotonic()
        try:
            while len(messages) < 5000:
                messages += self._reader.read()
        except BlockingIOError:
            self.heard_up_to = began
        except EOFError:
            self.hung_up = True
        except protocol.Torn:
            self.hung_up = True
            self._torn = True
        return cast("list[protocol.FromExecutor]", messages)

    def poll_events(self) -> tuple[int, int]:
        """The socket's descriptor, and the events to poll it for."""
        descriptor = self._socket.fileno()
        events = select.POLLIN
        if self._unsent:
            events |= select.POLLOUT
        return descriptor, events

    def memory(self) -> int:
        try:
            return self.stats.memory_info().rss
        except psutil.Error:
            return 0

    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped the process.

        A busy worker asks all the time, so the answer may be a moment old.
        """
        now = time.monotonic()
        if now >= self._looked_at + _LOOK_EVERY:
            self._looked_at = now
            try:
                is_stopped = self.stats.status() == psutil.STATUS_STOPPED
            except psutil.Error:
                is_stopped = False
            self._times_seen_stopped = self._times_seen_stopped + 1 if is_stopped else 0
        return self._times_seen_stopped > 0

    def stays_stopped(self) -> bool:
        """Whether the process has been found stopped many times in a row.

        Checks are counted, not seconds: the worker may have been stopped with it, and woken a moment sooner.
        """
        return self.is_stopped() and self._times_seen_stopped >= _STAYS_STOPPED_AFTER

    def interrupt(self) -> None:
        self._process.send_signal(protocol.INTERRUPT)

    def kill(self) -> None:
        """Kill the whole process group. Until ``close``, the unreaped watchdog keeps its id from being reused."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()

    @property
    def is_another_version(self) -> bool:
        return self._process.returncode == protocol.OTHER_VERSION

    def death(self) -> str | None:
        """How the process died, or None while it lives. One that has closed its socket is of no use, and is killed."""
        if self.hung_up:
            try:
                self._process.wait(0.1)  # A process that dies closes its socket a moment before it can be reaped.
            except subprocess.TimeoutExpired:
                self._outlived_socket = self._outlived_socket or self._is_running_on()
            self.kill()
        code = self._process.poll()
        if code is None:
            return None
        if self._torn:
            return "was killed, because a handler wrote to its socket or cut a message short"
        if self._outlived_socket and code == -signal.SIGKILL:
            return "was killed, because a handler closed its socket or replaced the process, as os.exec does"
        if code == UNKNOWN_EXIT:
            return "ended"
        if code >= 0:
            return f"exited with code {code}"
        number = -code
        name = signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
        hint = " (out of memory?)" if number == signal.SIGKILL else ""
        return f"was killed by {name}{hint}"

    def _is_running_on(self) -> bool:
        """Whether the process lives on. One that is dying, however slowly, gives up its memory before its socket."""
        return self.memory() > 0

    def close(self) -> None:
        self.kill()
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        with suppress(subprocess.TimeoutExpired):
            self._watchdog.communicate(timeout=1)


def _start_afresh(project: Project, descriptor: int) -> subprocess.Popen[bytes]:
    command = project.command(descriptor)
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[descriptor], process_group=0)
