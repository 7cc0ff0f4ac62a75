"""Columns and indexes that behave the same on every database."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.ddl_references import Statement
from django.db.models.lookups import Exact
from django.utils import timezone

from queueops.instants.conversions import EPOCH
from queueops.instants.conversions import AsDateTime as AsDateTime
from queueops.instants.lookups import for_instants
from queueops.instants.misuse import InstantColumn
from queueops.instants.operands import operand

if TYPE_CHECKING:  # a subclass's types cannot follow its null=, so they are left open
    _DateTimeField = models.DateTimeField[Any, Any]
    _CharField = models.CharField[Any, Any]
    _FloatField = models.FloatField[Any, Any]
else:
    _DateTimeField, _CharField, _FloatField = models.DateTimeField, models.CharField, models.FloatField

SECOND = 1_000_000


def to_micros(moment: datetime) -> int:
    if timezone.is_naive(moment):
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    return (moment - EPOCH) // timedelta(microseconds=1)


def utc(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def from_micros(micros: int) -> datetime:
    """An aware time in UTC or, as Django does when ``USE_TZ`` is off, a naive one in ``TIME_ZONE``."""
    moment = utc(micros)
    return moment if settings.USE_TZ else moment.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)


class InstantField(_DateTimeField):
    """A datetime, stored as microseconds since 1970 UTC. Writes and filters also take that number.

    Native datetime columns depend on the connection's time zone and on ``USE_TZ``, and compare as text on SQLite.
    A lease can afford none of that. ``queueops.instants`` makes up for the difference in queries.
    """

    holds_micros = True

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, *_: object) -> datetime | None:
        return None if value is None else from_micros(value)

    def get_prep_value(self, value: Any) -> int | None:
        return value if value is None or isinstance(value, int) else to_micros(self.to_python(value))

    def get_db_prep_value(self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False) -> Any:
        return value if prepared else self.get_prep_value(value)

    def get_db_prep_save(self, value: Any, connection: BaseDatabaseWrapper) -> Any:
        return super().get_db_prep_save(operand(value), connection)

    def get_col(self, alias: str, output_field: Any = None) -> Any:
        return InstantColumn(alias, self, output_field)

    def get_lookup(self, lookup_name: str) -> Any:
        return for_instants(super().get_lookup(lookup_name))

    def get_transform(self, lookup_name: str) -> Any:
        return for_instants(super().get_transform(lookup_name))


class NameField(_CharField):
    """Text that compares byte for byte. MySQL's usual collations ignore case, accents and trailing spaces."""

    def db_parameters(self, connection: BaseDatabaseWrapper) -> Any:
        exact = {"postgresql": "C", "mysql": "utf8mb4_0900_bin"}.get(connection.vendor)
        if getattr(connection, "mysql_is_mariadb", False):
            exact = "utf8mb4_nopad_bin"
        return {**super().db_parameters(connection), "collation": exact}


class TenantField(NameField):
    """Only the jobs that have a tenant are in its index."""


@TenantField.register_lookup
class _IsTenant(Exact):
    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        """SQLite uses a partial index only for a query that repeats the index's condition."""
        sql, params = super().as_sql(compiler, connection)
        if not (self.rhs and isinstance(self.rhs, str)):
            return sql, params
        column, column_params = self.process_lhs(compiler, connection)
        return f"({sql} AND {column} > '')", (*params, *column_params)


class SinglePrecisionField(_FloatField):
    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "float" if connection.vendor == "mysql" else "real"


class PartialIndex(models.Index):
    """An index of only some rows. MySQL has no such thing, so there it has all rows.

    An index of jobs then has them under ``state`` first, unless its fields give that column another place.
    """

    def __init__(self, *, only: models.Q, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.only = only

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, {**kwargs, "only": self.only}

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Statement:
        if schema_editor.connection.features.supports_partial_indexes:
            index = models.Index(name=self.name, fields=self.fields, condition=self.only)
        else:
            needs_state = model._meta.model_name == "job" and "state" not in self.fields
            fields = ["state", *self.fields] if needs_state else self.fields
            index = models.Index(name=self.name, fields=fields)
        return index.create_sql(model, schema_editor, using, **kwargs)
