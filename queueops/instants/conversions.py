"""The SQL that turns microseconds into each database's own datetime, and back."""

from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import FieldError
from django.db import NotSupportedError, models
from django.db.backends.signals import connection_created
from django.db.models.functions import Now
from django.dispatch import receiver

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MYSQL_EPOCH = "CAST('1970-01-01' AS DATETIME(6))"

Sql = tuple[str, tuple[Any, ...]]


def type_of(expression: Any) -> Any:
    """Its output field, or None if that is not known."""
    try:
        return expression.output_field
    except (AttributeError, FieldError):
        return None


def is_instant(expression: Any) -> bool:
    return getattr(type_of(expression), "holds_micros", False)


def is_native(expression: Any) -> bool:
    return isinstance(type_of(expression), models.DateField) and not is_instant(expression)


class AsDateTime(models.Func):
    """One of the queue's times, as a ``DateTimeField`` would hold it."""

    arity = 1
    output_field = models.DateTimeField()

    @property
    def instant(self) -> Any:
        return self.get_source_expressions()[0]

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        resolved = super().resolve_expression(*args, **kwargs)
        return resolved.instant if is_native(resolved.instant) else resolved

    def as_postgresql(self, compiler: Any, connection: Any) -> Sql:
        sql, params = compiler.compile(self.instant)
        return f"(TIMESTAMPTZ 'epoch' + {sql} * INTERVAL '1 microsecond')", tuple(params)

    def as_mysql(self, compiler: Any, connection: Any) -> Sql:
        sql, params = compiler.compile(self.instant)
        sql = f"TIMESTAMPADD(MICROSECOND, {sql}, {_MYSQL_EPOCH})"
        return _convert_on_mysql(connection, sql, params, "UTC", connection.timezone_name)

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        sql, params = compiler.compile(self.instant)
        return f"queueops_datetime({sql}, %s)", (*params, connection.timezone_name)


class AsMicros(models.Func):
    """A native datetime as microseconds. ``Now()`` is read in UTC, whatever zone the server is set to."""

    arity = 1
    output_field = models.BigIntegerField()

    @property
    def native(self) -> Any:
        return self.get_source_expressions()[0]

    def as_postgresql(self, compiler: Any, connection: Any) -> Sql:
        sql, params = compiler.compile(self.native)
        return f"(EXTRACT(EPOCH FROM ({sql})::timestamptz) * 1000000)::bigint", tuple(params)

    def as_mysql(self, compiler: Any, connection: Any) -> Sql:
        if isinstance(self.native, Now):
            sql, params = "UTC_TIMESTAMP(6)", tuple[Any, ...]()
        else:
            sql, params = compiler.compile(self.native)
            sql, params = _convert_on_mysql(connection, sql, params, connection.timezone_name, "UTC")
        return f"TIMESTAMPDIFF(MICROSECOND, {_MYSQL_EPOCH}, {sql})", params

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        sql, params = compiler.compile(self.native)
        zone = "UTC" if isinstance(self.native, Now) else connection.timezone_name
        return f"queueops_micros({sql}, %s)", (*params, zone)


class DurationAsMicros(models.Func):
    """Only PostgreSQL has a type for durations. Elsewhere Django already keeps them as microseconds."""

    arity = 1
    template = "%(expressions)s"
    output_field = models.BigIntegerField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        template = "(EXTRACT(EPOCH FROM (%(expressions)s)::interval) * 1000000)::bigint"
        return self.as_sql(compiler, connection, template=template)


def _convert_on_mysql(connection: Any, sql: str, params: Any, source: str, target: str) -> Sql:
    if source == target:
        return sql, tuple(params)
    if not connection.features.has_zoneinfo_database:  # CONVERT_TZ would answer NULL
        raise NotSupportedError(
            f"This query needs the queue's times in {connection.timezone_name}, but the server has no time zone "
            "tables. Load them with mysql_tzinfo_to_sql, or compare with datetimes that are worked out in Python."
        )
    return f"CONVERT_TZ({sql}, %s, %s)", (*params, source, target)


def _sqlite_datetime(micros: int | None, zone: str) -> str | None:
    if micros is None:
        return None
    return str((EPOCH + timedelta(microseconds=micros)).astimezone(ZoneInfo(zone)).replace(tzinfo=None))


def _sqlite_micros(text: str | None, zone: str) -> int | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return (moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)) - EPOCH) // timedelta(microseconds=1)


@receiver(connection_created)
def _add_sqlite_functions(connection: Any, **kwargs: Any) -> None:
    """SQLite's own date functions know neither time zones nor microseconds."""
    if connection.vendor == "sqlite":
        connection.connection.create_function("queueops_datetime", 2, _sqlite_datetime, deterministic=True)
        connection.connection.create_function("queueops_micros", 2, _sqlite_micros, deterministic=True)
