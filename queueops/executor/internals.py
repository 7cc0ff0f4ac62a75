"""What an executor relies on, though Python, glibc or psycopg does not promise it."""

import atexit
import concurrent.futures.thread
import ctypes
import inspect
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_POOL_FILE = concurrent.futures.thread.__file__
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_LARGE_BLOCK = 2 * 2**20  # bytes


def run_exit_handlers() -> None:
    """Python's own exit would first wait for every thread, and those that run handlers never end."""
    atexit._run_exitfuncs()


def audit_thread_starts() -> None:
    """Have Python 3.11 raise the audit event that later versions raise by themselves."""
    if sys.version_info >= (3, 12):
        return
    start = threading._start_new_thread  # type: ignore[attr-defined]

    def audit_and_start(function: Any, arguments: Any) -> Any:
        sys.audit("_thread.start_new_thread", function, arguments, None)
        return start(function, arguments)

    threading._start_new_thread = audit_and_start  # type: ignore[attr-defined]


def free_large_blocks_at_once() -> None:
    """Once glibc has seen a block of up to 32 MB freed, it keeps twice that much for each thread, used or not."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)


def popen_being_started() -> subprocess.Popen[Any] | None:
    """Inside the audit event ``subprocess.Popen``, which says what is started but not as which process."""
    return _popen_on(inspect.currentframe())


def threads_starting_a_program() -> set[int]:
    """The other threads that are inside the constructor of ``Popen``, whose end has no audit event."""
    return {ident for ident, top in _other_threads().items() if _popen_on(top)}


def _popen_on(top: FrameType | None) -> subprocess.Popen[Any] | None:
    for frame in _stack(top):
        if frame.f_code.co_name == "_execute_child" and frame.f_code.co_filename == subprocess.__file__:
            popen: subprocess.Popen[Any] = frame.f_locals["self"]
            return popen
    return None


def is_a_pool_starting_a_thread() -> bool:
    """Inside the audit event of a thread's start."""
    names = [frame.f_code.co_name for frame in _stack(inspect.currentframe()) if _is_pool_code(frame)]
    return "submit" in names


def busy_pool_threads() -> set[int]:
    """The threads of any ``ThreadPoolExecutor`` that are inside a call. A pool tells nobody who has submitted what."""
    busy = set()
    for ident, top in _other_threads().items():
        if any(_is_pool_code(frame) and frame.f_code.co_name == "run" for frame in _stack(top)):
            busy.add(ident)
    return busy


def give_adapters(driver: Any, adapters: Any) -> None:
    """psycopg takes the adapters of a connection only as it connects."""
    driver._adapters = adapters


def _other_threads() -> dict[int, FrameType]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def _is_pool_code(frame: FrameType) -> bool:
    return frame.f_code.co_filename == _POOL_FILE


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
