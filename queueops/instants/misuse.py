"""A query of somebody else's model can reach our times through a relation, where nothing of ours converts them."""

from typing import Any

from django.core.exceptions import FieldError
from django.db import models
from django.db.models.expressions import Col, CombinedExpression
from django.db.models.functions import Extract
from django.db.models.functions.datetime import TruncBase

from queueops.instants.conversions import AsDateTime, is_instant, is_native, type_of


class InstantColumn(Col):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        query = compiler.query
        if not getattr(query, "converts_instants", False):
            for expression in (query.where, *query.annotations.values()):
                refuse_misuse(expression)
        return super().as_sql(compiler, connection)


def refuse_misuse(expression: Any) -> None:
    """Raise where the database would take microseconds for a datetime, and give a wrong answer."""
    if getattr(expression, "converts_its_sources", False) or not hasattr(expression, "get_source_expressions"):
        return
    sources = expression.get_source_expressions()
    instant = next(filter(is_instant, sources), None)
    if instant is not None and _needs_datetimes(expression, sources):
        raise FieldError(
            f"{type(expression).__name__} cannot use {type_of(instant).name!r} here, because queueops stores it as "
            "microseconds. Write AsDateTime('path__to__field') in place of the name or F(), after "
            "`from queueops.fields import AsDateTime`."
        )
    for source in sources:
        refuse_misuse(source)


def _needs_datetimes(expression: Any, sources: list[Any]) -> bool:
    if isinstance(expression, CombinedExpression):
        return not any(isinstance(type_of(source), models.IntegerField) for source in sources)
    if isinstance(expression, AsDateTime):
        return False
    return isinstance(expression, Extract | TruncBase) or any(map(is_native, [expression, *sources]))
