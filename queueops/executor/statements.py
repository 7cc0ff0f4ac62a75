"""Have the server end a handler's statement when its executor is killed.

Left to itself, the server notices only when it has the answer. By then the statement has run beside the job's next
attempt, and has committed. PostgreSQL can watch its client. On MySQL, the session is tagged for ``store.sessions``.
"""

import functools
from contextlib import suppress
from typing import Any

from queueops.context.base import current
from queueops.store.attempts import sessions

# A value that the project has chosen stays.
WATCH_CLIENT = (
    "SELECT set_config('client_connection_check_interval', '100ms', false) "
    "WHERE current_setting('client_connection_check_interval', true) = '0'"
)
_ACTIVE = 1  # libpq's status of a connection with a statement under way
_INVALID_PARAMETER_VALUE = "22023"

_refused_by: set[str] = set()  # the aliases whose server cannot watch a client, as on Windows


def can_watch_client(alias: str) -> bool:
    return alias not in _refused_by


def adopt(connection: Any) -> None:
    """Have this new Django connection ask for that whenever it connects."""
    connect = connection.get_new_connection
    if connection.vendor not in ("postgresql", "mysql") or not connect.__module__.startswith("django."):
        return  # A backend that connects in a way of its own may return anything.

    @functools.wraps(connect)
    def connect_and_watch(params: dict[str, Any]) -> Any:
        driver = connect(params)
        if connection.vendor == "mysql":
            _tag(connection, driver)
        elif can_watch_client(connection.alias):
            _watch_client(connection, driver)
        return driver

    connection.get_new_connection = connect_and_watch


def _tag(connection: Any, driver: Any) -> None:
    if context := current.get():
        # A cluster or a proxy may have no named locks. A broken connection fails again at its first use.
        with suppress(connection.Database.Error), driver.cursor() as cursor:
            cursor.execute(sessions.tagging(context.claim.id))


def _watch_client(connection: Any, driver: Any) -> None:
    driver.autocommit = True  # Django sets its own choice next.
    try:
        with driver.cursor() as cursor:
            # A pooler makes up the pid that it tells the client. Behind one, the session is somebody else's too.
            cursor.execute(f"{WATCH_CLIENT} AND pg_backend_pid() = {driver.info.backend_pid}")
    except connection.Database.Error as error:
        if error.diag.sqlstate != _INVALID_PARAMETER_VALUE:
            raise
        _refused_by.add(connection.alias)


def is_under_way(connection: Any) -> bool:
    """Whether a handler has left a ``stream()`` or a ``copy()`` half read. Any further use would wait for ever."""
    driver = connection.connection
    return connection.vendor == "postgresql" and driver is not None and driver.info.transaction_status == _ACTIVE
