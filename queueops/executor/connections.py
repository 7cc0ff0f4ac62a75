"""The database connections of a handler's thread."""

import functools
import logging
import threading
from contextlib import suppress
from typing import Any

from django.db import connections
from django.utils.functional import cached_property

from queueops.executor import idle_sessions, sqlite_sharing, statements

logger = logging.getLogger("queueops.executor")

# What Django itself changes on a connection in ordinary use. Any other change is a job's, such as a chosen tenant.
_BOOKKEEPING = frozenset({
    "connection", "autocommit", "isolation_level", "close_at", "errors_occurred", "health_check_enabled",
    "health_check_done", "savepoint_state", "commit_on_exit", "needs_rollback", "rollback_exc", "closed_in_transaction",
    "run_commit_hooks_on_set_autocommit_on", "queries_log", "_named_cursor_idx", "transaction_mode", "init_commands",
    "queueops_session", "queueops_pooled",
})  # fmt: skip
_UNSET = object()


class _ThisThread(threading.local):
    has_connections = False


_this_thread = _ThisThread()
# Each connection's attributes as it was made, and the thread that it belongs to.
_as_new: dict[Any, tuple[dict[str, Any], threading.Thread]] = {}


def install(slots: int) -> None:
    for connection in connections.all(initialized_only=True):
        connection.close()
        del connections[connection.alias]
    for alias, settings in connections.settings.items():
        if settings["OPTIONS"].get("pool"):
            connections[alias].close_pool()  # type: ignore[attr-defined]
            del connections[alias]
            _stop_pooling(settings["OPTIONS"], slots)
    create = connections.create_connection

    def create_and_remember(alias: str) -> Any:
        alive = set(threading.enumerate())
        for orphan in [each for each, (_, thread) in _as_new.copy().items() if thread not in alive]:
            _as_new.pop(orphan, None)
        connection = create(alias)
        # A session that stayed open would carry what one job has set into the next. Only `idle_sessions` keeps any.
        connection.settings_dict["CONN_MAX_AGE"] = 0
        sqlite_sharing.adopt(connection)
        statements.adopt(connection)
        idle_sessions.adopt(connection)
        attributes = {name: list(value) if type(value) is list else value for name, value in vars(connection).items()}
        _as_new[connection] = attributes, threading.current_thread()
        _this_thread.has_connections = True
        return connection

    connections.create_connection = create_and_remember  # type: ignore[method-assign]


def _stop_pooling(options: dict[str, Any], slots: int) -> None:
    """Django's pool hands a session on as it finds it, so jobs do without."""
    pool = options.pop("pool")
    if pool is True or "connection_class" not in pool:
        return
    # That class may be the only way to log in. So this pool stays, with room for every slot, and reuses nothing.
    least = pool.get("min_size", 4)  # psycopg's default
    most = pool.get("max_size") or least
    options["pool"] = pool | {"min_size": min(least, slots), "max_size": max(most, slots), "max_lifetime": 0}


def clean_up(*, keep: bool = True) -> str:
    """Leave the thread as the end of a request would, with no transaction open and nothing that a job has set.

    Returns a note for the job's timeline, if that has undone any of its work.
    """
    note = ""
    if not _this_thread.has_connections:  # asking Django would cost more than a quick handler does
        return note
    for connection in connections.all(initialized_only=True):
        if left_open := _in_transaction(connection):
            note = f"The handler left a transaction open on {connection.alias!r}. It was rolled back."
            logger.warning(note)
        with suppress(Exception):  # a connection that cannot even be closed is dropped all the same
            if not left_open and _is_as_new(connection) and not statements.is_under_way(connection):
                _end_request(connection)
                if keep:
                    continue
        with suppress(Exception):
            connection.close()
        del connections[connection.alias]
        _as_new.pop(connection, None)
    return note


def _end_request(connection: Any) -> None:
    connection.queries_log.clear()
    if connection.connection is not None:
        connection.connection.rollback()  # in case of a BEGIN behind Django's back
        idle_sessions.put_by(connection)
        if connection.connection is None:
            connection.close()  # A backend of the project's may do more in it.
        connection.close_if_unusable_or_obsolete()


def _is_as_new(connection: Any) -> bool:
    before, _thread = _as_new[connection]
    now = vars(connection)
    return all(before.get(name, _UNSET) == now[name] for name in now.keys() - _djangos_own(connection.__class__))


@functools.cache
def _djangos_own(kind: type) -> frozenset[str]:
    cached = {name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)}
    return _BOOKKEEPING | cached


def disown() -> list[Any]:
    """In a forked child: have Django connect afresh, and return what it must neither use nor close."""
    inherited: list[Any] = list(_as_new)
    _as_new.clear()
    for connection in connections.all(initialized_only=True):
        del connections[connection.alias]
    for connection in list(inherited):
        if pools := getattr(connection, "_connection_pools", None):  # Django keeps them on the class
            inherited += pools.values()
            pools.clear()
    return inherited + idle_sessions.disown()


def any_in_transaction() -> bool:
    return any(map(_in_transaction, connections.all(initialized_only=True)))


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    by_hand = driver is not None and (not connection.autocommit or getattr(driver, "in_transaction", False))
    return bool(connection.in_atomic_block or by_hand)
