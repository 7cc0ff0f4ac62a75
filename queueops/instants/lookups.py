"""Django's lookups and transforms, given arguments of the type that they need.

Each is wrapped in a subclass, because tools such as django-stubs inspect the class. Calling that subclass gives an
instance of the original, so a query can still be pickled.
"""

from functools import cache
from typing import Any

from queueops.instants.conversions import AsDateTime
from queueops.instants.operands import operand

_COMPARISONS = ("exact", "gt", "gte", "lt", "lte", "in", "range")


def for_instants(original: Any) -> Any:
    return original if original is None or original.lookup_name == "isnull" else _wrapped(original)


@cache
def _wrapped(original: Any) -> Any:
    def compare(cls: type, column: Any, value: Any) -> Any:
        return original(column, operand(value))

    def convert(cls: type, column: Any, *values: Any) -> Any:
        return original(AsDateTime(column), *values)

    return type(
        original.__name__, (original,), {"__new__": compare if original.lookup_name in _COMPARISONS else convert}
    )
