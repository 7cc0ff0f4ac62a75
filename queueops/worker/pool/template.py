"""The template: a copy of the worker from before it had threads or connections, from which executors are forked.

They share its memory, start in milliseconds, and have the code that the worker started with.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NoReturn

import psutil
from django.db import connections

from queueops.worker.log import logger
from queueops.worker.pool.inheritance import Inheritance, has_native_threads

BecomeExecutor = Callable[[int], NoReturn]  # given the descriptor of its socket to the worker

_ANSWER_WITHIN = 5  # seconds
_FORK = b"fork"  # comes with a descriptor. Any other request is the pid of an executor to reap.
_NOT_YET = b"not yet"
_ERROR = b"error: "
UNKNOWN_EXIT = 1000  # in place of the exit code that was lost with the template


class Template:
    """One thread at a time may use it."""

    def __init__(self, why_not: str | None = None) -> None:
        self.why_not = why_not  # why executors are started afresh instead
        self._socket: socket.socket | None = None
        self.process: psutil.Process | None = None

    @classmethod
    def start(cls, become_executor: BecomeExecutor, own_descriptors: Collection[int]) -> "Template":
        """Call it on the main thread, once the project is imported. The template closes the ``own_descriptors``."""
        if not psutil.LINUX:
            return cls("forking is safe only on Linux")
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()
        inheritance = Inheritance(own_descriptors)
        template = cls(inheritance.obstacle())
        if template.why_not is None:
            template._fork_self(become_executor, inheritance)
        return template

    def _fork_self(self, become: BecomeExecutor, inheritance: Inheritance) -> None:
        gc.freeze()  # A collection would write to every object, and so copy the memory that the forks share.
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about native threads
            pid = os.fork()
            if pid:
                self._socket = ours
                self.process = psutil.Process(pid)
                ours.settimeout(_ANSWER_WITHIN)
                if has_native_threads():
                    self._give_up("a library has started a thread of its own")
                return
            requests = theirs.dup()
        ours.close()
        _be_template(requests, become, inheritance)

    def fork(self, descriptor: int) -> "ForkedProcess | None":
        """An executor with that socket, in a process group of its own. None if it must be started afresh."""
        answer = self._ask(_FORK, [descriptor])
        if answer is None:
            return None
        if answer.startswith(_ERROR):
            raise OSError(answer.removeprefix(_ERROR).decode())
        return ForkedProcess(self, int(answer))

    def reap(self, pid: int) -> int | None:
        """The exit code of an executor that seems to have ended, as ``Popen.poll`` gives it."""
        answer = self._ask(b"%d" % pid, [])
        if answer is None:
            return UNKNOWN_EXIT
        return None if answer == _NOT_YET else int(answer)

    def close(self) -> None:
        if self._socket and self.process:
            self._socket.close()
            with suppress(psutil.Error):
                self.process.kill()
                self.process.wait(1)
        self._socket = None
        self.process = None

    def _ask(self, request: bytes, descriptors: list[int]) -> bytes | None:
        if self._socket is None:
            return None
        with suppress(OSError):
            socket.send_fds(self._socket, [request], descriptors)
            if answer := self._socket.recv(1000):
                return answer
        self._give_up("the process from which they were forked has died or stopped answering")
        logger.warning("From now on executors are started afresh, because %s.", self.why_not)
        return None

    def _give_up(self, why: str) -> None:
        self.why_not = why
        self.close()


class ForkedProcess:
    """A child of the template, with the few methods of ``Popen`` that a worker uses."""

    def __init__(self, template: Template, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._template = template
        self._process = psutil.Process(pid)  # It stays, if only as a zombie, until the template is asked to reap it.

    def poll(self) -> int | None:
        if self.returncode is None and self._seems_ended():
            self.returncode = self._template.reap(self.pid)
        return self.returncode

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("executor", timeout)
            time.sleep(0.0005)

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(psutil.Error):
                self._process.send_signal(number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _seems_ended(self) -> bool:
        try:
            # A process whose main thread has ended shows as a zombie while its other threads go on.
            return self._process.status() == psutil.STATUS_ZOMBIE and self._process.num_threads() <= 1
        except psutil.Error:
            return True


def _be_template(requests: socket.socket, become: BecomeExecutor, inheritance: Inheritance) -> NoReturn:
    """Serve the worker until it has gone. No exception may leave this, or the fork would go on as a second worker."""
    try:
        os.setpgid(0, 0)
        # A supervisor may signal every process of the service, but shutting down is the worker's business.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in inheritance.descriptors_to_close:
            os.close(descriptor)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        requests.settimeout(None)  # whatever the project has given to socket.setdefaulttimeout
        while True:
            request, descriptors, _, _ = socket.recv_fds(requests, 100, 1)
            if not request:
                break
            if request == _FORK:
                requests.send(_fork_executor(requests, descriptors[0], become, inheritance))
            else:
                pid, status = os.waitpid(int(request), os.WNOHANG)
                requests.send(b"%d" % os.waitstatus_to_exitcode(status) if pid else _NOT_YET)
    except ConnectionError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _fork_executor(requests: socket.socket, descriptor: int, become: BecomeExecutor, inheritance: Inheritance) -> bytes:
    try:
        pid = os.fork()
    except OSError as error:
        os.close(descriptor)
        return _ERROR + str(error).encode()
    if not pid:
        requests.close()
        os.setpgid(0, 0)
        inheritance.make_own()
        become(descriptor)
    os.close(descriptor)
    with suppress(OSError):
        os.setpgid(pid, pid)  # here too, so that the group exists before the worker hears of it
    return b"%d" % pid
