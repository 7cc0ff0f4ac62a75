"""The options that make an SQLite file safe to share between web processes and workers."""

import sqlite3
from collections.abc import Mapping
from typing import Any

# A deferred transaction that reads and then writes fails at once if anybody else has written in between.
_SAFE_OPTIONS = {"transaction_mode": "IMMEDIATE", "timeout": 20}
# Without these pragmas, a power cut can undo a commit, such as the record of a step that has charged a card.
_SAFE_PRAGMAS = {
    "synchronous": "EXTRA",  # With FULL, the deletion of a rollback journal is not synced.
    "fullfsync": "ON",  # macOS otherwise leaves the commit in the disk's cache. Other systems ignore it.
}


def with_safe_defaults(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """A database's ``OPTIONS``, with safe values for those that the project has left open."""
    init_command = chosen.get("init_command", "")
    for pragma, value in _SAFE_PRAGMAS.items():
        if pragma not in init_command.lower():
            init_command = f"PRAGMA {pragma} = {value};{init_command}"
    return {**_SAFE_OPTIONS, **chosen, "init_command": init_command}


def wal_is_safe() -> bool:
    """Whether this Python's SQLite is free of the WAL-reset bug, a rare race that corrupts a file in WAL mode."""
    return fixes_wal_reset(sqlite3.sqlite_version_info)


def fixes_wal_reset(version: tuple[int, int, int]) -> bool:
    return version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)
