"""What ``context.iterate`` can go through, and how it finds its place there again."""

import hashlib
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from django.db import transaction
from django.db.models import Manager, Model, Q, QuerySet

from queueops.rules.cursors import Cursor, Position

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in the repr of an object, and another in each process


class Unfit(ValueError):
    """The source cannot be gone through safely. The message follows "Step 'name' "."""


class Chunk(NamedTuple):
    items: list[Any]
    size: int  # The handler may change the list.
    end: Position


class Source(Protocol):
    def start(self) -> Cursor: ...

    def resume(self, stored: Cursor) -> Cursor:
        """Raises ``Unfit`` if the stored cursor would mean something else in this source."""

    def read(self, cursor: Cursor, size: int) -> Chunk | None:
        """The next chunk, or None at the end."""

    def database(self) -> str | None:
        """The alias to which its items would be saved."""


def source_of(given: object) -> Source:
    if isinstance(given, QuerySet):
        return Rows(given)
    if isinstance(given, Manager):
        return Rows(given.all())
    if isinstance(given, Sequence) and not isinstance(given, str | bytes | bytearray):
        return Items(given)
    raise Unfit(
        f"takes a queryset or a sequence, not a {type(given).__name__}, in which it could not find its place again. "
        "Pass a list that has the same order each time."
    )


def _refuse_another(stored: Cursor, source: str) -> None:
    if stored.source != source:
        raise Unfit(f"has gone through {stored.source} so far, and is now given {source}.")


class Rows:
    """A queryset, in the order of its primary key. With an offset, a deleted row would move the others."""

    def __init__(self, queryset: QuerySet[Any]) -> None:
        query = queryset.query
        self._gives_instances = query.default_cols  # and not what values() or values_list() gives
        if query.is_sliced or query.combinator or query.distinct_fields:
            raise Unfit("cannot take a slice, a union or distinct(field). Filter by it instead, with pk__in.")
        if not self._gives_instances and (query.distinct or isinstance(query.group_by, tuple)):
            raise Unfit("cannot take values() that are distinct or grouped, because those have no primary key.")
        if query.select_for_update_skip_locked:
            raise Unfit("cannot take skip_locked=True, because it would never come back to the rows that it skips.")
        ascending = queryset if query.standard_ordering else queryset.reverse()
        self._rows = ascending.order_by("pk")
        self._fields = queryset.model._meta.pk_fields
        self._names = [field.attname for field in self._fields]
        self._in_words = f"rows of {queryset.model._meta.concrete_model._meta.label}"

    def start(self) -> Cursor:
        # Without an upper bound, a job that adds matching rows would never end.
        keys = self._keys(self._rows.reverse())[:1]
        last = self._in_a_transaction(keys)
        if not last:
            return Cursor(self._in_words, 0, Position())
        return Cursor(self._in_words, self._rows.count(), Position(up_to=self._as_text(last[0])))

    def resume(self, stored: Cursor) -> Cursor:
        _refuse_another(stored, self._in_words)
        return stored

    def read(self, cursor: Cursor, size: int) -> Chunk | None:
        after, up_to = cursor.position
        if up_to is None:
            return None
        rows = self._rows.filter(self._comparison("lt", "lte", up_to))
        if after is not None:
            rows = rows.filter(self._comparison("gt", "gt", after))
        if self._gives_instances:
            items = _each_once(list(rows[:size]))
            last = [getattr(items[-1], name) for name in self._names] if items else None
        else:
            keys = list(self._keys(rows)[:size])
            last = keys[-1] if keys else None
            items = list(rows.filter(self._comparison("lt", "lte", self._as_text(last)))) if last else []
        if last is None:
            return None
        return Chunk(items, len(items), Position(self._as_text(last), up_to))

    def database(self) -> str:
        return self._rows.select_for_update().db

    def _keys(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.prefetch_related(None).values_list(*self._names)

    def _in_a_transaction(self, rows: QuerySet[Any]) -> list[Any]:
        """A queryset with ``select_for_update`` can be read in no other way."""
        with transaction.atomic(rows.db) if rows.query.select_for_update else nullcontext():
            return list(rows)

    def _as_text(self, key: Sequence[Any]) -> list[str]:
        """As Django's serializers write a key."""
        row = SimpleNamespace(**dict(zip(self._names, key, strict=True)))
        return [field.value_to_string(row) for field in self._fields]

    def _comparison(self, strictly: str, of_last_column: str, key_as_text: list[str]) -> Q:
        """Compare the primary key with this one, column by column. MariaDB uses no index to compare tuples."""
        values = [field.to_python(text) for field, text in zip(self._fields, key_as_text, strict=True)]
        *leading, (last_name, last_value) = zip(self._names, values, strict=True)
        condition = Q((f"{last_name}__{of_last_column}", last_value))
        for name, value in reversed(leading):
            condition = Q((f"{name}__{strictly}e", value)) & (Q((f"{name}__{strictly}", value)) | condition)
        return condition


def _each_once(instances: list[Any]) -> list[Any]:
    """A filter across a relation can give the same row several times."""
    return list({instance.pk: instance for instance in instances}.values())


class Items:
    """A sequence, by index. A digest of the items that are done shows whether an index still means the same."""

    _IN_WORDS = "a sequence"

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items if isinstance(items, range) else tuple(items)  # The handler may change its list.
        self._digest = hashlib.sha256()

    def start(self) -> Cursor:
        return Cursor(self._IN_WORDS, len(self._items), self._position())

    def resume(self, stored: Cursor) -> Cursor:
        _refuse_another(stored, self._IN_WORDS)
        self._add_to_digest(self._items[: stored.done])
        if self._position() != stored.position:
            raise Unfit(
                f"is given another sequence than before: it does not begin with the {stored.done:,} items that are "
                "done, so going on could skip some. Read the sequence in a checkpoint, or pass a queryset."
            )
        return stored._replace(total=len(self._items))

    def read(self, cursor: Cursor, size: int) -> Chunk | None:
        items = list(self._items[cursor.done : cursor.done + size])
        if not items:
            return None
        self._add_to_digest(items)
        return Chunk(items, len(items), self._position())

    def database(self) -> None:
        return None

    def _add_to_digest(self, items: Sequence[Any]) -> None:
        for item in items:
            self._digest.update(f"{_identity(item)}\n".encode(errors="backslashreplace"))

    def _position(self) -> Position:
        return Position(after=[self._digest.hexdigest()])


def _identity(item: object) -> str:
    """A text that is the same for the same item, in any process."""
    if isinstance(item, str | int):
        return repr(item)
    if isinstance(item, Model):  # Its other fields may be what the job changes.
        return f"{item._meta.label} {item.pk!r}"
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(_identity, item))}]"
    if isinstance(item, Mapping | Set):
        members = item.items() if isinstance(item, Mapping) else item
        return f"{{{', '.join(sorted(map(_identity, members)))}}}"
    return _ADDRESS.sub("", repr(item))
