"""Send several statements to PostgreSQL in one round trip: each write travels with the next read, or with the commit.

They go as one message of the simple protocol. In psycopg's pipeline mode they would go one by one, and the server does
not count the time between them as idle. A worker that froze there would keep its locks for ever.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_MOST_PREPARED = 200  # statements
_TYPES = {bool: "boolean", int: "bigint", float: "float8"}  # The server works out the others from their place.

_Read = tuple[str, tuple[Any, ...]]  # a statement and its parameters


class Pipeline:
    """The prepared statements of a worker's own connection, which must have psycopg 3 and no pooler."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._cursor = connection.Database.ClientCursor(connection.connection)
        self._names: dict[tuple[str, ...], str] = {}  # by the statement and the types of its parameters
        self._numbers = itertools.count()
        self._unsent: list[str] = []
        self._unsent_params: list[Any] = []
        self._in_transaction = False
        self._foreseeing = False
        self._foreseen: list[_Read] = []  # to follow the next read
        self._answers: dict[_Read, list[Any]] = {}  # to those, until something is written

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Begin and commit the transaction of an atomic block that has run no statement yet. Django rolls it back."""
        self._connection.connection.autocommit = True  # or psycopg would send a BEGIN by itself
        if len(self._names) > _MOST_PREPARED:
            self._names.clear()
            self._unsent.append("DEALLOCATE ALL")
            self._send()
        self._unsent.append("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._in_transaction = True
        try:
            with self._connection.execute_wrapper(self._before_djangos_own):
                yield
            self._unsent.append("COMMIT")
            self._send()
        finally:
            self._in_transaction = False
            self._unsent.clear()
            self._unsent_params.clear()
            self._foreseen.clear()
            self._answers.clear()

    def foresee(self, read: Callable[[], object]) -> None:
        """As ``Vendor.foresee``."""
        if self._in_transaction:
            self._foreseeing = True
            try:
                read()
            finally:
                self._foreseeing = False

    def write(self, sql: str, params: Sequence[Any] = ()) -> None:
        """Run a statement whose answer is not needed."""
        self._answers.clear()
        self._add(sql, params)
        # Inside a savepoint, its error must be raised before the savepoint is left.
        if not self._in_transaction or self._connection.savepoint_ids:
            self._send()

    def fetch(self, sql: str, params: Sequence[Any]) -> list[Any]:
        read = (sql, tuple(params))
        if self._foreseeing:
            self._foreseen.append(read)
            return []
        if self._answers and read in self._answers:
            return self._answers.pop(read)
        foreseen, self._foreseen = self._foreseen, []
        for each in (read, *foreseen):
            self._add(*each)
        rows, *later = self._send(reads=1 + len(foreseen))
        self._answers.update(zip(foreseen, later, strict=True))
        return rows

    def _before_djangos_own(self, execute: Callable[..., Any], *statement: Any) -> Any:
        self._answers.clear()
        if self._unsent:
            self._send()
        return execute(*statement)

    def _add(self, sql: str, params: Sequence[Any]) -> None:
        types = [_TYPES.get(type(value), "unknown") for value in params]
        name = self._names.get((sql, *types)) or self._prepare(sql, types)
        self._unsent.append(f"EXECUTE {name}{_in_brackets(['%s'] * len(params))}")
        self._unsent_params += params

    def _prepare(self, sql: str, types: list[str]) -> str:
        """At once and by itself, so that it is known whether the server has it."""
        name = f"queueops_{next(self._numbers)}"
        numbered = sql % tuple(f"${number}" for number in range(1, len(types) + 1))
        with self._connection.wrap_database_errors:
            self._cursor.execute(f"PREPARE {name}{_in_brackets(types)} AS {numbered}")
        self._names[sql, *types] = name
        return name

    def _send(self, reads: int = 0) -> list[list[Any]]:
        """Returns the rows of each of the last so many statements."""
        statements, self._unsent = self._unsent, []
        params, self._unsent_params = self._unsent_params, []
        with self._connection.wrap_database_errors:
            self._cursor.execute("; ".join(statements), params)
            answers = []
            for position in range(len(statements)):
                if position >= len(statements) - reads:
                    answers.append(self._cursor.fetchall())
                self._cursor.nextset()
        return answers


def _in_brackets(items: list[str]) -> str:
    return f"({', '.join(items)})" if items else ""
