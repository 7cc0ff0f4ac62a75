"""Spare PostgreSQL sessions, so that a busy executor need not connect for every job.

Django closes and connects as it always does, with its role and ``connection_created``, and psycopg's connection is a
new object too. Only libpq's connection underneath may be one that an earlier job has left, and that has been reset.
"""

import contextvars
import functools
import re
import select
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from queueops.conf import config
from queueops.executor import statements

# This is DISCARD ALL, which could not share a round trip with the time zone that Django would set next.
_RESET = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DEALLOCATE ALL; UNLISTEN *; "
    "SELECT pg_my_temp_schema() AS temp_schema, pg_advisory_unlock_all(); "
    "DISCARD PLANS; DISCARD TEMP; DISCARD SEQUENCES"
)
_MAX_AGE = 60  # seconds; so that a failover, or a change to the role, reaches a worker that is never idle
_TIDY_EVERY = 0.25  # seconds
_RESET_WITHIN = 1000  # milliseconds
# What no reset hides. Each pattern begins with plain letters, which are quick to look for.
_TRACES = [
    re.compile(r"""set_config(?!\('\w+')"""),  # A custom setting then reads '', where a new session has none.
    re.compile(r'set\s+(\w+\s+)?("?\w+"?\s*\.|/\*|--|seed\b)'),  # So does this one. A comment could hide it.
    re.compile(r"load\s+'"),
    re.compile(r"setseed"),
    re.compile(r"dblink"),
    re.compile(r"pg_backend_pid"),  # Whoever has noted it may yet cancel that backend.
]


class _Session:
    """A connection of libpq's, and how Django had psycopg set up around it."""

    def __init__(self, driver: Any, params: dict[str, Any], isolation_level: object) -> None:
        self.server, self.params, self.isolation_level = driver.pgconn, params, isolation_level
        self.expires_at, self.spare_until = time.monotonic() + _MAX_AGE, 0.0
        self._kind, self._adapters = type(driver), type(driver.adapters)(driver.adapters)
        names = ("row_factory", "prepare_threshold", "isolation_level")
        self._options = {name: getattr(driver, name) for name in names}
        self._options["cursor_factory"] = _watching(driver.cursor_factory)

    def new_driver(self) -> Any:
        driver = self._kind(self.server)
        driver._adapters = type(self._adapters)(self._adapters)
        for name, value in self._options.items():
            setattr(driver, name, value)
        return driver

    def is_reset(self) -> bool:
        with suppress(self._kind.Error):
            server, news = self.server, select.poll()
            news.register(server.socket, select.POLLIN)
            while True:
                while server.is_busy():  # or get_result would wait, and hold the GIL meanwhile
                    if not news.poll(_RESET_WITHIN):
                        return False
                    server.consume_input()
                if not (answer := server.get_result()):
                    # A server that has ended the session since has said so, or hung up.
                    return not (server.notifies() or news.poll(0))
                if answer.error_message:
                    return False
                if answer.nfields and answer.fname(0) == b"temp_schema" and answer.get_value(0, 0) != b"0":
                    return False  # It stays on the search path when empty, and temp_buffers can no longer be set.
        return False


_spares: defaultdict[str, deque[_Session]] = defaultdict(deque)  # by alias; whoever pops one has it
_behind_a_pooler: set[str] = set()
_tidying = threading.Lock()  # held from the first spare on


def adopt(connection: Any) -> None:
    """Have this new Django connection take a spare where it would connect, if that is safe for its kind."""
    settings, connect, alias = connection.settings_dict, connection.get_new_connection, connection.alias
    if connection.vendor != "postgresql" or connection.Database.__name__ != "psycopg" or not config().keep_connections:
        return
    if settings["OPTIONS"].get("pool") or not connect.__module__.startswith("django."):
        return

    def take_or_connect(params: dict[str, Any]) -> Any:
        if not (session := _take(alias, params)):
            _make_room()
            driver = connect(params)
            if not _can_be_kept(connection, driver):
                return driver
            session = _Session(driver, params, connection.isolation_level)
            _detach(driver)
        connection.queueops_spare, connection.isolation_level = session, session.isolation_level
        return session.new_driver()

    connection.get_new_connection = take_or_connect


def put_by(connection: Any) -> None:
    """Take the session from a connection that is about to be closed, if it can serve again."""
    session: _Session | None = vars(connection).pop("queueops_spare", None)
    driver, now = connection.connection, time.monotonic()
    if not session or session.server is not driver.pgconn or now > session.expires_at or hasattr(driver, "has_traces"):
        return
    reset = [_RESET]
    if statements.can_watch_client(connection.alias):
        reset.append(statements.WATCH_CLIENT)
    if connection.timezone_name:
        reset.append(f"SET TIME ZONE '{connection.timezone_name}'")
    session.server.send_query("; ".join(reset).encode())  # Its locks go now. The next job reads the answer.
    _detach(driver)
    connection.connection = None
    session.spare_until = min(now + config().keep_connections, session.expires_at)
    _spares[connection.alias].append(session)
    if _tidying.acquire(blocking=False):
        contextvars.Context().run(threading.Thread(target=_tidy, name="queueops-spares", daemon=True).start)


def disown() -> list[object]:
    """In a forked child: what it must neither use nor close."""
    inherited: list[object] = list(_spares.values())
    _spares.clear()
    return inherited


def _can_be_kept(connection: Any, driver: Any) -> bool:
    """Not if a tracer has wrapped it, and not behind a pooler, where a reset would reach somebody else's session."""
    is_plain = type(driver) is connection.Database.Connection and "_adapters" in vars(driver)
    if not is_plain or connection.alias in _behind_a_pooler:
        return False
    # A pooler makes up the pid that it tells the client.
    if driver.pgconn.exec_(b"SELECT pg_backend_pid()").get_value(0, 0) != b"%d" % driver.info.backend_pid:
        _behind_a_pooler.add(connection.alias)
    return connection.alias not in _behind_a_pooler


def _detach(driver: Any) -> None:
    """For whoever still has it, or one of its cursors, it is now closed."""
    driver.pgconn = _no_server(driver.pgconn.__class__)


@functools.cache
def _no_server(kind: Any) -> Any:
    return kind.connect_start(b"=")  # which is refused before anything is tried


@functools.cache
def _watching(cursor: Any) -> Any:
    def watched(method: Any) -> Any:
        def run(self: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
            text = (query.as_string(self) if hasattr(query, "as_string") else str(query)).lower()
            if any(trace.search(text) for trace in _TRACES):
                self.connection.has_traces = True
            return method(self, query, *args, **kwargs)

        return run

    methods = {name: watched(getattr(cursor, name)) for name in ("execute", "executemany", "stream")}
    return type(cursor.__name__, (cursor,), methods)


def _take(alias: str, params: dict[str, Any]) -> _Session | None:
    with suppress(IndexError):
        while session := _spares[alias].pop():  # the latest, so that those which are not needed grow old
            if session.params == params and time.monotonic() < session.spare_until and session.is_reset():
                return session
            session.server.finish()
    return None


def _make_room() -> None:
    """Aliases may share a limit on connections, so a spare of another gives way to a new one."""
    with suppress(IndexError, ValueError):
        max(list(_spares.values()), key=len).popleft().server.finish()


def _tidy() -> None:
    while True:
        time.sleep(_TIDY_EVERY)
        for sessions in list(_spares.values()):
            with suppress(IndexError):
                while sessions[0].spare_until < time.monotonic():
                    sessions.popleft().server.finish()
