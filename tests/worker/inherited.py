"""A project that does at its import what the variable AT_IMPORT says, and tasks that show what executors share."""

import gc
import mmap
import multiprocessing
import os
import random
import socket
import tempfile
import threading
import time
from _thread import start_new_thread

import queueops

AT_IMPORT = {
    "a socket": socket.socketpair,
    "a pipe": os.pipe,
    "inherited.py": lambda: open(__file__),  # noqa: SIM115
    "a thread, 'tracer'": lambda: threading.Thread(target=time.sleep, args=[600], name="tracer", daemon=True).start(),
    "a thread of its own": lambda: start_new_thread(time.sleep, (600,)),
    "a lock": lambda: multiprocessing.get_context("fork").Lock(),
    "shared memory": lambda: mmap.mmap(-1, 10),
    "a random generator": lambda: (random.Random(), gc.freeze()),
    "a directory": tempfile.TemporaryDirectory,
}
HELD = AT_IMPORT.get(os.environ.get("AT_IMPORT"), int)()
IMPORTED_BY = os.getpid()


@queueops.task(isolate=True)
def describe():
    return {
        "is_forked": os.getpid() != IMPORTED_BY,
        "numbers": [random.random()],
        "has_directory": os.path.isdir(getattr(HELD, "name", "")),
    }
