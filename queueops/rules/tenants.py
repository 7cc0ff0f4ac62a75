"""Whose job it is. The tenant is given in a job's meta, and its column holds that as text."""

import json
from collections.abc import Iterable
from uuid import UUID

from queueops.exceptions import InvalidJob
from queueops.rules import flow, options
from queueops.rules.arguments import payloads
from queueops.rules.arguments.payloads import TENANT

NOBODY = ""  # the tenant of a job that has none
LONGEST = 255

Tenant = str | int | UUID


def checked(tenant: object) -> str | int:
    """A tenant that a caller has given, as meta holds it."""
    if isinstance(tenant, bool) or not isinstance(tenant, Tenant):
        raise InvalidJob(f"A tenant is text, a whole number or a UUID, and not a {type(tenant).__name__}.")
    text = options.name("The tenant", tenant if isinstance(tenant, str) else str(tenant), LONGEST)
    return int(tenant) if isinstance(tenant, int) else text


def in_meta(meta: str | None) -> str:
    """The tenant in a job's stored meta, as its column holds it."""
    if not meta or f'"{TENANT}"' not in meta:
        return NOBODY
    tenant = json.loads(meta).get(TENANT)
    if tenant is None:
        return NOBODY
    text = tenant if isinstance(tenant, str) else json.dumps(tenant, sort_keys=True)
    return flow.fitted(text, LONGEST)


def inherited(meta: str | None, parent_meta: str | None) -> str | None:
    """The meta, with the parent's tenant unless it says something of its own. Even a tenant of None does."""
    if not in_meta(parent_meta) or TENANT in payloads.decode_meta(meta):
        return meta
    return with_that_of(parent_meta, meta)


def with_that_of(other: str | None, meta: str | None) -> str | None:
    """The meta, with the tenant of the other."""
    whole = payloads.encode_meta(payloads.decode_meta(meta) | {TENANT: payloads.decode_meta(other)[TENANT]})
    secrets = payloads.listed_secrets(meta)
    return whole if secrets is None else payloads.listing_secrets(whole, secrets)


def if_all_alike(metas: Iterable[str | None]) -> str | None:
    """The first of these, if they all have the same tenant."""
    rest = iter(metas)
    first = next(rest, None)
    tenant = in_meta(first)
    return first if tenant and all(in_meta(meta) == tenant for meta in rest) else None
