"""From a request to what a schedule stores of it, and from that to the request of each tick."""

from datetime import datetime
from typing import Any

from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.masking import mask_for
from queueops.models import Schedule
from queueops.rules import options
from queueops.rules.arguments import payloads
from queueops.rules.arguments.meta import SENTRY_BAGGAGE, SENTRY_TRACE, TRACE_CONTEXT
from queueops.rules.requests import Request
from queueops.rules.schedules import timing
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import message_of
from queueops.store.schedules.stored_schedules import Definition
from queueops.store.schedules.ticks import Tick

_ERROR_LIMIT = 1000


def checked_name(name: object) -> str:
    return options.name("The schedule's name", name, 255)


def definition(request: Request, **when: object) -> Definition:
    """Of the request's options it keeps those given to ``using()``, so that the others follow deploys."""
    if not isinstance(request, Request):
        raise InvalidJob(f"A schedule takes what task.prepare() returns, not a value of type {type(request).__name__}.")
    if request.key is not None:
        raise InvalidJob("A schedule's request can have no key, because only its first tick would make a job.")
    if isinstance(request.run_after, datetime):
        raise InvalidJob("A schedule's request can have no fixed time. For a delay after each tick, give a duration.")
    if "expires" in request.chosen:
        raise InvalidJob("A schedule does not keep using(expires=...). Give expires to the task's declaration.")
    given = {name: value for name, value in when.items() if value is not None}
    if not given.keys() & {"cron", "every"}:
        raise InvalidJob('A schedule needs cron or every, as in cron="0 9 * * 1" or every=30.')
    checked = timing.checked(given)
    found = timing.of(checked)
    assert found
    # A tick is no part of the trace that stored its schedule.
    meta = {key: value for key, value in payloads.decode_meta(request.meta).items() if key not in TRACE_CONTEXT}
    return Definition(
        found,
        checked.get("overlap", "allow"),
        request.task,
        request.payload,
        with_secrets_of(request.meta, payloads.encode_meta(meta)),
        delay=request.run_after or None,
        parameters=request.parameters,
        incidental=request.incidental,
        **{name: getattr(request, name) for name in request.chosen},
    )


def request_for(schedule: Schedule, task: Task[..., Any]) -> Request:
    """This runs the project's code, so call it outside any transaction."""
    if not schedule.stored:
        return task.request((), {})
    kept = payloads.decode_meta(schedule.meta_json)
    request = task.using(
        queue_name=schedule.queue,
        priority=schedule.priority,
        max_attempts=schedule.max_attempts,
        run_after=schedule.delay,
        meta=kept or None,
    ).request(*task.arguments(schedule.payload))
    # Middleware may add to the meta. But a worker has no tenant or language, and must not overwrite those stored.
    meta = payloads.encode_meta(payloads.decode_meta(request.meta) | kept) if kept else request.meta
    meta = with_secrets_of(schedule.meta_json, with_secrets_of(request.meta, meta))
    return request._replace(payload=schedule.payload, meta=meta)


def _outside_the_workers_trace(request: Request) -> Request:
    """For Sentry, a worker is in one trace for as long as it runs. Each tick's job starts its own."""
    meta = payloads.decode_meta(request.meta)
    if meta.pop(SENTRY_TRACE, None) is None:
        return request
    meta.pop(SENTRY_BAGGAGE, None)
    return request._replace(meta=with_secrets_of(request.meta, payloads.encode_meta(meta)))


def with_secrets_of(other: str | None, meta: str | None) -> str | None:
    secrets = payloads.listed_secrets(other)
    return meta if secrets is None else payloads.listing_secrets(meta, secrets)


def tick_of(schedule: Schedule, task: Task[..., Any]) -> Tick:
    """Whatever goes wrong in making the request refuses this tick, and no other."""
    try:
        request = _outside_the_workers_trace(request_for(schedule, task))
    except (Exception, SystemExit) as error:
        said = message_of(error) if isinstance(error, InvalidJob) else f"{type(error).__name__}: {message_of(error)}"
        return Tick(schedule, error=mask_of(schedule).cut(said, _ERROR_LIMIT))
    overlap = schedule.overlap if schedule.stored else task.options.get("overlap")
    return Tick(schedule, request, skip_overlap=overlap == "skip")


def mask_of(schedule: Schedule) -> Mask:
    if schedule.stored:
        return mask_for(schedule.task, schedule.payload, schedule.meta_json)
    return Mask()


def meta_to_keep(old: Schedule, payload: str) -> str | None:
    """The meta of an edited schedule. It goes on listing the secrets that no name tells, if the payload has them."""
    meta = payloads.without_listed_secrets(old.meta_json)
    unnamed = mask_of(old).secrets - mask_for(old.task, old.payload, meta).secrets
    kept = unnamed & mask_of(old).secrets_in(f"{payload} {meta or ''}")
    return payloads.listing_secrets(meta, kept) if kept else meta


def mask_after_edit(old: Schedule, payload: str) -> Mask:
    return mask_for(old.task, payload, meta_to_keep(old, payload))
