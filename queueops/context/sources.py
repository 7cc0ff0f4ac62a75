"""What ``context.iterate`` can go through, and how it finds its place there again."""

import hashlib
import re
from collections.abc import Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from django.db.models import Manager, Model, Q, QuerySet

from queueops.rules.cursors import Cursor, Position

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # as in an object's default repr, which differs between processes


class Unfit(ValueError):
    """The source cannot be gone through safely. The message follows "Step 'name' "."""


class AnotherSource(Unfit):
    """The stored cursor would mean something else in this source."""


class Chunk(NamedTuple):
    items: list[Any]
    size: int  # counted beforehand, because the handler may change the list
    end: Position


class Source(Protocol):
    def start(self) -> Cursor: ...

    def resume(self, stored: Cursor) -> Cursor:
        """Raises ``AnotherSource`` if the cursor does not fit."""

    def read(self, cursor: Cursor, size: int) -> Chunk | None:
        """The next chunk, or None at the end."""

    def database(self) -> str | None:
        """The alias to which its items would be saved."""


def source_of(given: object, *, atomic: bool) -> Source:
    if isinstance(given, Manager):
        given = given.all()
    if isinstance(given, QuerySet):
        if given.query.select_for_update and not atomic:
            raise Unfit("can lock its rows with select_for_update() only if it has atomic=True.")
        return Rows(given)
    if isinstance(given, Sequence) and not isinstance(given, str | bytes | bytearray):
        return Items(given)
    raise Unfit(
        f"takes a queryset or a sequence, not a {type(given).__name__}, in which it could not find its place again. "
        "Pass a queryset such as Order.objects.all(), without iterator(), or a list that has the same order each time."
    )


def _refuse_another(stored: Cursor, source: str) -> None:
    if stored.source != source:
        raise AnotherSource(f"has gone through {stored.source} so far, and is now given {source}.")


class Rows:
    """A queryset, in the order of its primary key. With an offset, a deleted row would move the others."""

    def __init__(self, queryset: QuerySet[Any]) -> None:
        self._model = queryset.model
        self._fields = self._model._meta.pk_fields
        self._names = [field.attname for field in self._fields]
        self._in_words = f"rows of {self._model._meta.concrete_model._meta.label}"
        query = queryset.query
        self._gives_instances = query.default_cols  # and not what values() or values_list() gives
        self._refuse_what_chunks_would_change(query)
        ascending = queryset if query.standard_ordering else queryset.reverse()
        self._rows = ascending.order_by("pk")

    def _refuse_what_chunks_would_change(self, query: Any) -> None:
        if query.is_sliced or query.combinator or query.distinct_fields:
            raise Unfit("cannot take a slice, a union or distinct(field). Filter by it instead, with pk__in.")
        if any(each.contains_over_clause for each in (query.where, *query.annotations.values())):
            raise Unfit("cannot take a Window, which would see only the rows that are left.")
        if query.select_for_update_skip_locked:
            raise Unfit("cannot take skip_locked=True, because it would never come back to the rows that it skips.")
        selected = set(query.values_select)
        has_its_key = self._gives_instances or "pk" in selected or selected >= set(self._names)
        if not has_its_key and (query.distinct or isinstance(query.group_by, tuple)):
            raise Unfit("can take values() that are distinct or grouped only if they include the primary key.")

    def start(self) -> Cursor:
        # Without an upper bound, a job that adds matching rows would never end.
        table = self._model._base_manager.using(self._rows.db)
        last = self._keys(table.order_by("-pk")).first()
        return Cursor(self._in_words, self._rows.count(), Position(up_to=last and self._as_text(last)))

    def resume(self, stored: Cursor) -> Cursor:
        _refuse_another(stored, self._in_words)
        return stored

    def read(self, cursor: Cursor, size: int) -> Chunk | None:
        after, up_to = cursor.position
        if up_to is None:
            return None
        rows = self._rows.filter(self._up_to(up_to))
        if after is not None:
            rows = rows.filter(self._after(after))
        if self._gives_instances:
            return self._read_instances(rows, size, up_to)
        return self._read_values(rows, size, up_to)

    # A filter across a relation can give the same row several times. Both ways of reading give it once.

    def _read_instances(self, rows: QuerySet[Any], size: int, up_to: list[str]) -> Chunk | None:
        items = list({instance.pk: instance for instance in rows[:size]}.values())
        if not items:
            return None
        last = self._as_text([getattr(items[-1], name) for name in self._names])
        return Chunk(items, len(items), Position(last, up_to))

    def _read_values(self, rows: QuerySet[Any], size: int, up_to: list[str]) -> Chunk | None:
        keys = list(self._keys(rows)[:size])
        if not keys:
            return None
        last = self._as_text(keys[-1])
        rows = rows.filter(self._up_to(last))
        items = list(rows)
        if len(items) > len(set(keys)):
            items = list(rows.distinct())  # which also compares the key, since the rows are ordered by it
        return Chunk(items, len(items), Position(last, up_to))

    def database(self) -> str:
        return self._rows.select_for_update().db

    def _keys(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.prefetch_related(None).values_list(*self._names)

    def _as_text(self, key: Sequence[Any]) -> list[str]:
        """As Django's serializers write a key."""
        row = SimpleNamespace(**dict(zip(self._names, key, strict=True)))
        return [field.value_to_string(row) for field in self._fields]

    def _after(self, key_as_text: list[str]) -> Q:
        return self._comparison(key_as_text, strict="gt", or_equal="gte", of_last_column="gt")

    def _up_to(self, key_as_text: list[str]) -> Q:
        return self._comparison(key_as_text, strict="lt", or_equal="lte", of_last_column="lte")

    def _comparison(self, key_as_text: list[str], *, strict: str, or_equal: str, of_last_column: str) -> Q:
        """Compare the primary key with this one, column by column. MariaDB uses no index to compare tuples."""
        values = [field.to_python(text) for field, text in zip(self._fields, key_as_text, strict=True)]
        *leading, (last_name, last_value) = zip(self._names, values, strict=True)
        condition = Q((f"{last_name}__{of_last_column}", last_value))
        for name, value in reversed(leading):
            condition = Q((f"{name}__{or_equal}", value)) & (Q((f"{name}__{strict}", value)) | condition)
        return condition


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
            raise AnotherSource(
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
    if _ADDRESS.search(repr(item)):
        raise Unfit(
            f"cannot tell items of the type {type(item).__name__} apart, because their repr has a memory address. "
            "Pass their ids, or give the class a __repr__."
        )
    return repr(item)
