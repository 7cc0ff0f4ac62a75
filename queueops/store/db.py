"""The queue's database: its alias, its clock and its transactions."""

import functools
import random
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from django.db import DatabaseError, InterfaceError, OperationalError, connections, models, transaction
from django.db.transaction import TransactionManagementError

from queueops.fields import from_micros
from queueops.models.base import queue_alias
from queueops.store.vendors import vendor_of
from queueops.store.vendors.base import Vendor

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=models.Model)

_DEADLOCK_TRIES = 8
_MIGRATE = "The tables of queueops are missing or out of date. Run `manage.py migrate`."


def alias() -> str:
    return queue_alias()


def vendor() -> Vendor:
    return vendor_of(connections[alias()])


def rows(model: type[M]) -> models.QuerySet[M]:
    """A table as the queue's own database has it, never a replica."""
    return model._default_manager.using(alias())


def now() -> datetime:
    return from_micros(vendor().now)


class Clock(models.Expression):
    """The database's time, inside a statement."""

    output_field = models.BigIntegerField()

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return vendor_of(connection).CLOCK, []


def random_id() -> int:
    return secrets.randbits(63)


def write(function: Callable[Concatenate[Vendor, P], R]) -> Callable[P, R]:
    """Run the function in a write transaction, which it gets as its first argument.

    Inside the caller's transaction this is a savepoint. A deadlock is retried only in our own: it may have rolled
    back the caller's work too, and the caller must hear of that.
    """

    @functools.wraps(function)
    def in_transaction(*args: P.args, **kwargs: P.kwargs) -> R:
        tries = 0
        earlier = sys.exception()
        while True:
            tx = vendor()
            own = tx.connection.get_autocommit()
            try:
                with transaction.atomic(tx.connection.alias):
                    tx.begin(own=own)
                    return function(tx, *args, **kwargs)
            except DatabaseError as error:
                tries += 1
                advise_to_migrate(tx, error)
                may_retry = own and _began_as_deadlock(tx, error, earlier)
                if not may_retry or tries >= _DEADLOCK_TRIES:
                    raise
            time.sleep(random.uniform(0, 0.005 * 2**tries))

    return in_transaction


def advise_to_migrate(tx: Vendor, error: DatabaseError) -> None:
    """Add to the error's message, if it is about our schema. Its class stays, since callers may catch that."""
    if tx.lacks_schema(error) and _MIGRATE not in str(error):
        error.args = (*error.args[:-1], f"{str(error.args[-1]).strip()}\n{_MIGRATE}")


def _began_as_deadlock(tx: Vendor, error: BaseException | None, earlier: BaseException | None) -> bool:
    """Whether the error is a deadlock, or was raised while one was being handled.

    A deadlock on MySQL takes the savepoints with it, so a nested write raises that its savepoint is missing.

    ``earlier`` is an error that the caller was already handling, which says nothing about this transaction.
    """
    while error and error is not earlier:
        if isinstance(error, DatabaseError) and tx.is_deadlock(error):
            return True
        error = error.__context__
    return False


class Unavailable(Exception):
    """The database has no connection to give, has hung up, or is locked. Its cause is the database's error."""


@contextmanager
def available(*, may_be_large: bool = False) -> Iterator[None]:
    """Connect, and raise ``Unavailable`` for an error that says nothing about the statements in the block.

    With ``may_be_large`` a lost connection is not among those: a server may hang up on a large statement every time.
    """
    connection = connections[alias()]
    try:
        connection.ensure_connection()
    except (OperationalError, InterfaceError) as error:
        raise Unavailable from error
    tx = vendor()
    session = connection.connection
    try:
        yield
    except (OperationalError, InterfaceError) as error:
        was_replaced = connection.connection is not session
        was_lost = was_replaced or (tx.is_hang_up(error) and not connection.is_usable())
        if tx.is_busy(error) or (was_lost and not may_be_large):
            raise Unavailable from error
        raise


@contextmanager
def no_block_left_open(connection: Any) -> Iterator[None]:
    """Our commit would end the handler's block instead, and the work would seem done with nothing committed."""
    depth = len(connection.atomic_blocks)
    error = TransactionManagementError("The handler entered transaction.atomic() and never left it.")
    try:
        yield
    finally:
        left_open = connection.atomic_blocks[depth:]
        for block in reversed(left_open):
            block.__exit__(type(error), error, None)
    if left_open:
        raise error


def after_commit(function: Callable[[], object]) -> None:
    transaction.on_commit(function, using=alias())


@contextmanager
def read() -> Iterator[Vendor]:
    """A scope for reads that must walk an index even when the planner's statistics are stale. It takes no lock."""
    tx = vendor()
    with tx.indexed():
        yield tx


def breathe() -> None:
    """Call between the transactions of bulk work: on SQLite, other writers only get in through such gaps."""
    if vendor().ONE_WRITER:
        time.sleep(0.03)
