"""Spare PostgreSQL sessions, so that under ``CONN_MAX_AGE=0`` a busy executor need not connect for every job.

Django closes and connects as it always does, with its time zone, role and ``connection_created``. Only the driver's
connection underneath may be one that an earlier job has left, and that has been reset since.
"""

import contextvars
import re
import select
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from queueops.conf import config

# This is DISCARD ALL, which could not share a round trip with the time zone that Django would set next.
_RESET = (
    b"CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; "
    b"DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()"
)
_MAX_AGE = 60  # seconds; so that a failover, or a change to the role, reaches a worker that is never idle
_TIDY_EVERY = 0.25  # seconds
_RESET_WITHIN = 1000  # milliseconds
# What no reset hides: a custom setting reads '' afterwards, where a new session has none. The driver keeps the
# notifications that it has heard. A library stays loaded, a seed goes on, and whoever noted the pid may yet cancel it.
_LEAVES_TRACES = re.compile(
    r"""set_config\s*\(\s*(?!'\w+')|set\s+(\w+\s+)?"?\w+"?\.|(^|;)\s*(listen|load)\s|setseed|pg_backend_pid|dblink"""
)
_SIGNS = ("set", "listen", "load", "pg_backend_pid", "dblink")  # which are far quicker to look for


@dataclass
class _Session:
    driver: Any
    params: dict[str, Any]
    isolation_level: object
    expires_at: float
    spare_until: float = 0


_spares: defaultdict[str, deque[_Session]] = defaultdict(deque)  # by alias; whoever pops one has it
_behind_a_pooler: set[str] = set()
_tidying = threading.Lock()  # held from the first spare on


def adopt(connection: Any) -> None:
    """Have this new Django connection take a spare where it would connect, if that is safe for its kind."""
    settings = connection.settings_dict
    if connection.vendor != "postgresql" or connection.Database.__name__ != "psycopg" or not config().keep_connections:
        return
    if settings["CONN_MAX_AGE"] != 0 or settings["OPTIONS"].get("pool"):
        return
    connect = connection.get_new_connection

    def take_or_connect(params: dict[str, Any]) -> Any:
        if session := _take(connection.alias, params):
            connection.isolation_level = session.isolation_level
        else:
            session = _Session(connect(params), params, connection.isolation_level, time.monotonic() + _MAX_AGE)
            if connection.alias not in _behind_a_pooler and _is_a_pooler(session.driver):
                _behind_a_pooler.add(connection.alias)
        connection.queueops_spare = session
        return session.driver

    connection.get_new_connection = take_or_connect
    connection.execute_wrappers.append(_watch)


def _is_a_pooler(driver: Any) -> bool:
    """It makes up the pid that it tells the client. There a reset would reach somebody else's session."""
    return int(driver.pgconn.exec_(b"SELECT pg_backend_pid()").get_value(0, 0) or 0) != int(driver.info.backend_pid)


def _watch(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """Taking this off a connection is a change to it, and so the connection ends with its job."""
    text = (sql if isinstance(sql, str) else repr(sql)).lower()
    named_cursor = hasattr(context["cursor"].cursor, "name")  # which could be closed later, under another job
    if named_cursor or (any(sign in text for sign in _SIGNS) and _LEAVES_TRACES.search(text)):
        with suppress(ValueError):
            context["connection"].execute_wrappers.remove(_watch)
    return execute(sql, params, many, context)


def put_by(connection: Any) -> None:
    """Take the session from a connection that is about to be closed, if it can serve again. No job has changed it."""
    session: _Session | None = vars(connection).pop("queueops_spare", None)
    if not session or session.driver is not connection.connection or connection.alias in _behind_a_pooler:
        return
    driver, now = session.driver, time.monotonic()
    if now > session.expires_at or driver.closed or driver.prepare_threshold is not None or driver.read_only:
        return
    zone = f"; SET TIME ZONE '{name}'" if (name := connection.timezone_name) else ""
    driver.pgconn.send_query(_RESET + zone.encode())  # The server frees its locks now. The next job reads the answer.
    connection.connection = connection.queueops_session = None
    session.spare_until = min(now + config().keep_connections, session.expires_at)
    _spares[connection.alias].append(session)
    if _tidying.acquire(blocking=False):
        contextvars.Context().run(threading.Thread(target=_tidy, name="queueops-spares", daemon=True).start)


def _take(alias: str, params: dict[str, Any]) -> _Session | None:
    with suppress(IndexError):
        while session := _spares[alias].pop():  # the latest, so that those which are not needed grow old
            if session.params == params and time.monotonic() < session.spare_until and _is_reset(session.driver):
                return session
            session.driver.close()
    return None


def _is_reset(driver: Any) -> bool:
    with suppress(driver.Error):
        server, news = driver.pgconn, select.poll()
        news.register(server.socket, select.POLLIN)
        while True:
            while server.is_busy():  # or get_result would wait, and hold the GIL meanwhile
                if not news.poll(_RESET_WITHIN):
                    return False
                server.consume_input()
            if not (answer := server.get_result()):
                return not news.poll(0)  # A server that has ended the session since has said so, or hung up.
            if answer.error_message:
                return False
    return False


def _tidy() -> None:
    while True:
        time.sleep(_TIDY_EVERY)
        for sessions in list(_spares.values()):
            with suppress(IndexError):
                while sessions[0].spare_until < time.monotonic():
                    sessions.popleft().driver.close()


def disown() -> list[object]:
    """In a forked child: what it must neither use nor close."""
    inherited: list[object] = list(_spares.values())
    _spares.clear()
    return inherited
