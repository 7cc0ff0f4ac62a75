"""Keep idle PostgreSQL sessions, so that a busy executor need not connect for every job.

Django closes and connects as it always does, with its role and ``connection_created``, and psycopg's connection is a
new object too. Only libpq's connection underneath may be one that an earlier job has left, and that has been reset.

psycopg-pool would hand on psycopg's own object, with the adapters that the last job has registered. It also turns a
refused connection into a timeout that names no cause.
"""

import contextvars
import functools
import random
import re
import select
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

from queueops.conf import config
from queueops.executor import internals, statements

# This is DISCARD ALL, which could not share a round trip with the rest.
_RESET = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD SEQUENCES"
_MAX_AGE = 60  # seconds; so that a failover, or a change to the role, reaches a worker that is never idle
_TIDY_EVERY = 0.25  # seconds
# No reset hides a custom setting, such as app.tenant: it then reads '', where a new session has none.
_CUSTOM_SETTING = re.compile(r"""set_config(?!\('\w+')|set\b\s*(\w+\s+)?("?\w+"?\s*\.|/\*|--)""")


class _Session:
    """A connection of libpq's, and how Django had psycopg set up around it."""

    def __init__(self, driver: Any, params: dict[str, Any], isolation_level: object) -> None:
        self.server = driver.pgconn
        self.params = params
        self.isolation_level = isolation_level
        self.expires_at = time.monotonic() + _MAX_AGE
        self.idle_until = 0.0
        self._kind = type(driver)
        self._adapters = type(driver.adapters)(driver.adapters)
        names = ("row_factory", "prepare_threshold", "isolation_level")
        self._options = {name: getattr(driver, name) for name in names}
        self._options["cursor_factory"] = _watching(driver.cursor_factory)

    def new_driver(self) -> Any:
        driver = self._kind(self.server)
        internals.give_adapters(driver, type(self._adapters)(self._adapters))
        for name, value in self._options.items():
            setattr(driver, name, value)
        return driver

    def reset(self, connection: Any) -> bool:
        """Undo what a job has done to the session. Returns whether that has left it as new."""
        steps = [_RESET]
        if statements.can_watch_client(connection.alias):
            steps.append(statements.WATCH_CLIENT)
        if connection.timezone_name:  # which saves Django a round trip
            steps.append(f"SET TIME ZONE '{connection.timezone_name}'")
        steps.append(f"SELECT pg_my_temp_schema(), pg_advisory_unlock_all(), setseed({_seeds.random()})")
        answer = self.server.exec_("; ".join(steps).encode())
        # A temporary schema stays on the search path even when it is empty.
        return not answer.error_message and answer.get_value(0, 0) == b"0" and not self.server.notifies()

    def is_open(self) -> bool:
        """A server that has ended the session has said so, or hung up."""
        news = select.poll()
        news.register(self.server.socket, select.POLLIN)
        return not news.poll(0)


_idle: defaultdict[str, deque[_Session]] = defaultdict(deque)  # by alias; whoever pops one has it
_seeds = random.SystemRandom()
_behind_a_pooler: set[str] = set()
_tidying = threading.Lock()  # held from the first idle session on


def adopt(connection: Any) -> None:
    """Have this new Django connection take an idle session where it would connect, if that is safe for its kind."""
    connect = connection.get_new_connection
    if connection.vendor != "postgresql" or connection.Database.__name__ != "psycopg" or not config().keep_connections:
        return
    if connection.settings_dict["OPTIONS"].get("pool") or not connect.__module__.startswith("django."):
        return

    def take_or_connect(params: dict[str, Any]) -> Any:
        session = _take(connection.alias, params)
        if session is None:
            _make_room()
            driver = connect(params)
            if not _can_be_kept(connection, driver):
                return driver
            session = _Session(driver, params, connection.isolation_level)
            _detach(driver)
        connection.queueops_pooled = session
        connection.isolation_level = session.isolation_level
        return session.new_driver()

    connection.get_new_connection = take_or_connect


def put_by(connection: Any) -> None:
    """Take the session from a connection that is about to be closed, if it can serve again."""
    session: _Session | None = vars(connection).pop("queueops_pooled", None)
    driver = connection.connection
    now = time.monotonic()
    if not session or session.server is not driver.pgconn or now > session.expires_at:
        return
    if hasattr(driver, "has_custom_setting") or not session.reset(connection):
        return
    _detach(driver)
    connection.connection = None
    session.idle_until = min(now + config().keep_connections, session.expires_at)
    _idle[connection.alias].append(session)
    if _tidying.acquire(blocking=False):
        contextvars.Context().run(threading.Thread(target=_tidy, name="queueops-idle-sessions", daemon=True).start)


def disown() -> list[object]:
    """In a forked child: what it must neither use nor close."""
    inherited: list[object] = list(_idle.values())
    _idle.clear()
    return inherited


def _can_be_kept(connection: Any, driver: Any) -> bool:
    """Not if a tracer has wrapped it, and not behind a pooler, where a reset would reach somebody else's session."""
    if type(driver) is not connection.Database.Connection or connection.alias in _behind_a_pooler:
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
            if "set" in text and _CUSTOM_SETTING.search(text):
                self.connection.has_custom_setting = True
            return method(self, query, *args, **kwargs)

        return run

    methods = {name: watched(getattr(cursor, name)) for name in ("execute", "executemany", "stream")}
    return type(cursor.__name__, (cursor,), methods)


def _take(alias: str, params: dict[str, Any]) -> _Session | None:
    with suppress(IndexError):
        while session := _idle[alias].pop():  # the latest, so that those which are not needed grow old
            if session.params == params and time.monotonic() < session.idle_until and session.is_open():
                return session
            session.server.finish()
    return None


def _make_room() -> None:
    """Aliases may share a limit on connections, so an idle session of another gives way to a new one."""
    with suppress(IndexError, ValueError):
        max(list(_idle.values()), key=len).popleft().server.finish()


def _tidy() -> None:
    while True:
        time.sleep(_TIDY_EVERY)
        for sessions in list(_idle.values()):
            with suppress(IndexError):
                while sessions[0].idle_until < time.monotonic():
                    sessions.popleft().server.finish()
