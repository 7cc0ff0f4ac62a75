"""From a Celery message to the request for its job."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

from celery import signals

from queueops.celery import secrets, tasks
from queueops.celery.messages import GROUP_ID, TASK_ID, Message
from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.arguments import payloads
from queueops.rules.foreign import Alias, EndHook, Foreign
from queueops.rules.requests import Request
from queueops.rules.states import State

PRIORITY_ADVICE = (
    "Redis starts the lowest number first and AMQP the highest, so say which you mean: make the broker's URL "
    '"queueops://?priorities=redis" or "queueops://?priorities=amqp".'
)
_SIGNS = {"redis": -1, "amqp": 1}
_HIGHEST = 100


def request_for(app: Any, message: Message, queue: str, *, may_merge: bool = True) -> Request:
    """Raises ``InvalidJob``."""
    envelope = message.envelope
    task = tasks.for_sending(app, envelope.task)
    is_routed_by_celery = queue != app.conf.task_default_queue or not task.has_own_queue
    request = task.using(
        queue_name=queue if is_routed_by_celery else None,
        priority=_priority(app, message),
        run_after=envelope.time("eta", app),
        expires=envelope.time("expires", app),
    ).request(message.body.args, message.body.kwargs, own_errors=True)
    return with_message(app, request, message, may_merge=may_merge)


def with_message(app: Any, request: Request, message: Message, *, may_merge: bool = True) -> Request:
    """The request for a call, with what its job needs of the rest of the message."""
    envelope = message.envelope
    hidden = secrets.beyond_the_payload(app, message) if message.has_canvas or not message.is_exact else None
    if hidden:
        request = request._replace(meta=payloads.listing_secrets(request.meta, hidden))
    time_limit, _ = envelope.time_limits
    if time_limit:
        timeout = options.duration("time_limit", time_limit, positive=True)
        request = request._replace(policy=request.policy._replace(timeout=timeout))
    group = _group(message)
    # A merge keeps one of two messages, and the other's followers or exact arguments would be lost.
    is_mergeable = may_merge and message.is_exact and not (message.has_canvas or group)
    if request.flow and not is_mergeable:
        request = request._replace(flow=request.flow._replace(unique=None), debounce=None)

    groups = [Alias(GROUP_ID, options.name("The group's id", name, 200)) for name in sorted(message.groups_ahead())]
    foreign = Foreign(
        envelope=envelope.encode(),
        aliases=[Alias(TASK_ID, envelope.id), *groups],
        group=group,
        on_end=_end_hook(app, message),
        has_own_timeout=bool(time_limit),
    )
    return request._replace(foreign=foreign)


def priority_sign(app: Any) -> int | None:
    """1 if a higher number starts first, -1 if a lower does, and None if the project has not said."""
    given = parse_qs(urlsplit(app.conf.broker_write_url).query).get("priorities", [""])
    return _SIGNS.get(given[-1])


def _priority(app: Any, message: Message) -> int | None:
    given = message.envelope.properties.get("priority")
    if not given:
        return None
    sign = priority_sign(app)
    if sign is None:
        raise InvalidJob(f"{message.envelope.task} is sent with priority {given}. {PRIORITY_ADVICE}")
    return sign * max(min(int(given), _HIGHEST), 0)


def _group(message: Message) -> Alias | None:
    """A chord's body has its header's group too, but no place in it."""
    headers = message.envelope.headers
    is_member = headers.get("group") and headers.get("group_index") is not None
    kind = "Celery chord" if message.body.canvas.get("chord") else GROUP_ID  # which names the batch
    return Alias(kind, str(headers["group"])) if is_member else None


def _end_hook(app: Any, message: Message) -> EndHook:
    """Our own result backend reads an ending from the job, so it alone needs no hook."""
    stores_elsewhere = tasks.stores_results_elsewhere(app) and not message.envelope.headers.get("ignore_result")
    states = [State.DEAD]
    if message.has_canvas or stores_elsewhere:
        states += [State.COMPLETED, State.CANCELLED]
    elif signals.task_revoked.has_listeners():
        states.append(State.CANCELLED)
    if stores_elsewhere:
        states.append(State.QUARANTINED)
    return EndHook(tasks.FOLLOW_UP, states, message.followers() if message.has_canvas else "")
