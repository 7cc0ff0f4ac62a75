"""Expressions that are compared with a stored time, or written to one. They are converted, and the column is not."""

from collections.abc import Callable
from typing import Any

from django.db import models
from django.db.models.expressions import CombinedExpression
from django.db.models.functions import Coalesce, Greatest, Least
from django.db.models.sql import Query

from queueops.instants.conversions import AsDateTime, AsMicros, DurationAsMicros, is_instant, is_native, type_of
from queueops.instants.misuse import refuse_misuse


class Operand(models.Func):
    """Converts as the SQL is written, because only then is the type of an ``OuterRef`` known."""

    arity = 1
    output_field = models.BigIntegerField()
    converts_its_sources = True

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        return compiler.compile(in_micros(self.get_source_expressions()[0]))


def operand(value: Any) -> Any:
    """The right-hand side of a comparison, or a value to write. Plain values are left for the field to convert."""
    if isinstance(value, list | tuple):
        return [operand(each) for each in value]
    if isinstance(value, Query | models.Subquery):  # a lookup must still see that it is a query
        return with_selected(value, Operand)
    return Operand(value) if hasattr(value, "resolve_expression") else value


def in_micros(expression: Any) -> Any:
    """A resolved expression for a time, as microseconds. A number is taken to be that already."""
    if isinstance(expression, AsDateTime):
        return expression.instant
    if isinstance(expression, models.Value) and isinstance(expression.value, int):
        return models.Value(expression.value, models.BigIntegerField())  # server-side binding would send 32 bits
    if isinstance(expression, models.ExpressionWrapper):
        return in_micros(expression.get_source_expressions()[0])
    if isinstance(expression, CombinedExpression):
        sides = [in_micros(side) for side in (expression.lhs, expression.rhs)]
        return CombinedExpression(sides[0], expression.connector, sides[1], models.BigIntegerField())
    if isinstance(expression, Coalesce | Greatest | Least):
        sources = map(in_micros, expression.get_source_expressions())
        return type(expression)(*sources, output_field=models.BigIntegerField())
    if isinstance(expression, models.Case):
        cases = [case.copy() for case in expression.cases]
        for case in cases:
            case.result = in_micros(case.result)
        return models.Case(*cases, default=in_micros(expression.default), output_field=models.BigIntegerField())
    if isinstance(type_of(expression), models.DurationField):
        return DurationAsMicros(expression)
    refuse_misuse(expression)
    is_text = isinstance(type_of(expression), models.CharField | models.TextField)
    return AsMicros(expression) if is_text or is_native(expression) else expression


def with_selected(subquery: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of a subquery of one column, with ``convert`` applied to that column if it is a time."""
    if isinstance(subquery, models.Subquery):
        copy = subquery.copy()
        copy.query = with_selected(subquery.query, convert)
        return copy
    selected = [*subquery.select, *subquery.annotation_select.values()]
    if not (subquery.has_select_fields and len(selected) == 1 and (is_instant(*selected) or is_native(*selected))):
        return subquery
    query = subquery.clone()
    query.combined_queries = tuple(with_selected(part, convert) for part in query.combined_queries)
    if query.select:
        query.select = (convert(*selected),)
    else:
        query.annotations[next(iter(subquery.annotation_select))] = convert(*selected)
    return query
