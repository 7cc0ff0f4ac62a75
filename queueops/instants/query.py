"""The query of our own models, in which ``F()`` of a time is a real datetime, fit for any of Django's functions.

``Query`` is private to Django, and ``tests/queries/test_times.py`` fails if it changes. No public hook sees a query of
ours that another model's uses as a subquery, where microseconds would silently be compared with datetimes.
"""

from typing import Any

from django.db import models
from django.db.models.functions import Coalesce
from django.db.models.sql import Query

from queueops.instants.conversions import AsDateTime, is_instant, is_native
from queueops.instants.operands import with_selected


class InstantQuery(Query):
    converts_instants = True
    gives_micros = False  # as a subquery; it is remembered because Django resolves an expression more than once

    @property
    def output_field(self) -> Any:
        field = super().output_field
        return AsDateTime.output_field if getattr(field, "holds_micros", False) and not self.gives_micros else field

    def resolve_ref(self, *args: Any, **kwargs: Any) -> Any:
        found = super().resolve_ref(*args, **kwargs)
        return found if self.combinator else _converted(found)  # a union can be sorted only by what it selects

    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        """As a subquery, too, it gives datetimes."""
        resolved = super().resolve_expression(*args, **kwargs)
        return resolved if self.gives_micros else with_selected(resolved, _converted)

    def add_annotation(self, annotation: Any, alias: str, *args: Any, **kwargs: Any) -> None:
        super().add_annotation(annotation, alias, *args, **kwargs)
        self.annotations[alias] = _as_stored(self.annotations[alias])

    def get_aggregation(self, using: Any, aggregate_exprs: dict[str, Any]) -> Any:
        return super().get_aggregation(using, {name: _AsStored(each) for name, each in aggregate_exprs.items()})

    def add_ordering(self, *ordering: Any) -> None:
        super().add_ordering(*(ordering if self.combinator else map(_sorted_as_stored, ordering)))


class _AsStored(models.Func):
    def resolve_expression(self, *args: Any, **kwargs: Any) -> Any:
        return _as_stored(self.get_source_expressions()[0].resolve_expression(*args, **kwargs))


def _converted(expression: Any) -> Any:
    return AsDateTime(expression) if is_instant(expression) else expression


def _as_stored(expression: Any) -> Any:
    """Drop a conversion that changes nothing: it would cost the index, and on MySQL it may need time zone tables."""
    if isinstance(expression, AsDateTime):
        return expression.instant
    if isinstance(expression, InstantQuery) and is_native(expression) and not expression.combinator:
        stored = with_selected(expression, _as_stored)
        stored.gives_micros = True
        return stored
    if isinstance(expression, models.Subquery) and is_native(expression):
        stored = expression.copy()
        stored.query = _as_stored(expression.query)
        if is_instant(stored.query):
            stored.output_field = stored.query.output_field
            return stored
    if isinstance(expression, models.Min | models.Max | models.Avg) and is_native(expression):
        first, *rest = expression.get_source_expressions()
        if isinstance(first, AsDateTime):
            stored = expression.copy()
            stored.set_source_expressions([first.instant, *rest])
            stored.output_field = first.instant.output_field
            return stored
    if isinstance(expression, Coalesce) and is_native(expression):  # which is also an aggregate's default=
        first, *rest = map(_as_stored, expression.get_source_expressions())
        if is_instant(first) and all(is_instant(each) or isinstance(each, models.Value) for each in rest):
            stored = expression.copy()
            stored.output_field = field = first.output_field
            rest = [each if is_instant(each) else models.Value(each.value, field) for each in rest]
            stored.set_source_expressions([first, *rest])
            return stored
    return expression


def _sorted_as_stored(term: Any) -> Any:
    if isinstance(term, models.F):
        term = term.asc()
    if isinstance(term, models.OrderBy) and isinstance(term.expression, models.F):
        term = term.copy()
        term.expression = _AsStored(term.expression)
    return term
