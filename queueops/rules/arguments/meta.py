"""Which of a job's meta says whose job it is. Two requests that differ in that are never taken for one."""

from collections.abc import Collection, Mapping

from queueops.rules import flow
from queueops.rules.arguments import payloads
from queueops.rules.arguments.calls import as_json
from queueops.rules.arguments.payloads import TENANT

SENTRY_TRACE, SENTRY_BAGGAGE = "sentry-trace", "baggage"
# The names that tie a job to the trace that enqueued it.
TRACE_CONTEXT = frozenset({"otel", "traceparent", "tracestate", SENTRY_BAGGAGE, SENTRY_TRACE})
ALWAYS_INCIDENTAL = TRACE_CONTEXT | {"request_id", "correlation_id"}

_DIGEST_LENGTH = 32


def digests(meta: str | None) -> dict[str, str]:
    """A digest of each value, by name. The tenant counts as its text, so 42 is the same as "42"."""
    values = payloads.decode_meta(meta)
    if type(values.get(TENANT)) is int:
        values[TENANT] = str(values[TENANT])
    return digests_of(values)


def digests_of(values: Mapping[str, object]) -> dict[str, str]:
    """A value of None counts as absent."""
    return {name: flow.digest(as_json(value))[:_DIGEST_LENGTH] for name, value in values.items() if value is not None}


def identity(meta: str | None, incidental: Collection[str]) -> dict[str, str]:
    return {name: digest for name, digest in digests(meta).items() if name not in incidental}


def differing(one: Mapping[str, str], other: Mapping[str, str], incidental: Collection[str]) -> list[str]:
    """The names under which two results of ``digests`` disagree about whose job it is."""
    names = one.keys() | other.keys()
    return sorted(name for name in names if name not in incidental and one.get(name) != other.get(name))


def remedies(what: str, names: list[str]) -> str:
    """Advice for a key or a schedule's name that is taken under other meta. Values may be secret, so none is shown."""
    if TENANT in names:
        return f"Put the tenant into the {what}."
    return (
        f"If that meta says whose job this is, put it into the {what}. "
        f"If it does not, give a middleware class `incidental = {tuple(names)!r}`."
    )
