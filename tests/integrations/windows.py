"""Run as a program: take away what Python lacks on Windows, and then run the module that the arguments name."""

import asyncio  # noqa: F401  It chooses its event loop by the system's name, which stays.
import ctypes
import os
import runpy
import select
import signal
import socket
import subprocess
import sys

import celery.platforms  # noqa: F401  It has code of its own for Windows.
import psutil  # noqa: F401  Likewise.

SIGNALS_ON_WINDOWS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}
MISSING = {
    os: "fork register_at_fork killpg setsid setpgid getpgid getuid geteuid sched_yield O_DIRECTORY",
    select: "poll epoll POLLIN POLLOUT",
    signal: "alarm setitimer pthread_kill pthread_sigmask ITIMER_REAL ITIMER_VIRTUAL ITIMER_PROF",
    socket: "MSG_DONTWAIT",
}


def refuse_the_process_itself(library):
    def load(name, *args, **kwargs):
        if name is None:
            raise TypeError("argument of type 'NoneType' is not iterable")
        return library(name, *args, **kwargs)

    return load


if __name__ == "__main__":
    for module, names in MISSING.items():
        for name in names.split():
            vars(module).pop(name, None)
    for name in dir(signal):
        if name.startswith("SIG") and name not in SIGNALS_ON_WINDOWS:
            delattr(signal, name)
    sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
    ctypes.PyDLL = refuse_the_process_itself(ctypes.PyDLL)
    subprocess.Popen.kill = lambda self: self.send_signal(9)  # On Windows it needs no SIGKILL.
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
