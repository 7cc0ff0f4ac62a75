"""Chords. Each result of the header arrives with its job's outcome, and the last enqueues a job that sends the body.

That job, the *closer*, sends it with its own outcome. So the body is sent once, and nothing polls.
"""

import json
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from celery import states, uuid
from celery.app.task import Context
from celery.exceptions import ChordError
from celery.result import GroupResult, allow_join_result
from celery.utils.functional import maybe_list
from kombu import serialization
from kombu.utils.encoding import str_to_bytes

from queueops.celery import blocking, control, messages, requests, running, task_states, tasks
from queueops.celery.messages import GROUP_ID, Body, Envelope, Message
from queueops.celery.ongoing import Ongoing, ongoing
from queueops.models import JobGroup, StoredMemo
from queueops.recurring.definitions import with_secrets_of
from queueops.rules.foreign import Alias, Arrival, Memo, MemoKey, Sequel
from queueops.rules.requests import Request
from queueops.rules.secrets.masks import Mask
from queueops.store import db
from queueops.store.foreign import groups, sequels

logger = logging.getLogger("queueops.celery")
_BODY = "queueops_chord_body"  # in the closer's request


class _Part(NamedTuple):
    place: float
    task_id: str
    state: str
    result: Any
    job_id: int | None
    told: list[Any]  # the error handlers that have been called for it, if it is a chord that has failed
    secrets: list[str]  # of its job, which its result gives away


def arrive(backend: Any, request: Any, state: str, result: Any, told: Sequence[Any] = ()) -> None:
    attempt = ongoing.get()
    result = backend.encode_result(result, state)
    mask = attempt.context.mask if attempt else Mask()
    secrets = sorted(mask.secrets_in(json.dumps(messages.in_detail(result)))) if mask.has_secrets else []
    text = backend.to_text([request.group_index, str(request.id), state, result, told, secrets])
    memo = Memo(
        MemoKey(str(request.group), f"{groups.ARRIVAL}{request.id}"), text, attempt.owner_id if attempt else None
    )
    arrival = Arrival(memo, _closer(backend.app, request, attempt))
    if attempt and attempt.is_ending:
        attempt.arrivals.append(arrival)
    else:
        blocking.call(lambda: sequels.store_alone(Sequel("", arrivals=[arrival])))


def _closer(app: Any, member: Any, attempt: Ongoing | None) -> Request:
    """It goes where the member ran, and for whom, so that the body is sent as the member would have sent it."""
    queue = attempt.context.claim.queue if attempt else app.conf.task_default_queue
    serializer = app.conf.task_serializer
    headers = {"lang": "py", "task": tasks.CLOSE_CHORD, "id": uuid(), "root_id": member.root_id, "parent_id": member.id}
    if attempt:
        headers = running.custom_headers(attempt.envelope) | headers
        if attempt.envelope.whole_body is not None:
            serializer = serialization.registry.type_to_name[attempt.envelope.content_type]
    body = Body([str(member.group)], {}, {_BODY: member.chord})
    content_type, encoding, data = serialization.dumps(tuple(body), serializer)
    envelope = Envelope(headers, {}, "", queue, content_type, encoding)
    message = Message.of(envelope, str_to_bytes(data), messages.accepted_by(app))

    request = requests.request_for(app, message, queue, may_merge=False)
    assert request.foreign
    # With the group's alias, the results are not pruned under it. If it dies, a requeue is all that it needs.
    foreign = request.foreign._replace(aliases=[Alias(GROUP_ID, str(member.group))], on_end=None)
    if attempt:
        claim = attempt.context.claim
        request = request._replace(priority=claim.priority, meta=with_secrets_of(request.meta, claim.meta))
    return request._replace(foreign=foreign)


def close(task: Any, group_id: str) -> None:
    """Send a chord's body, or tell its error handlers that its header has failed."""
    attempt = ongoing.get()
    assert attempt
    attempt.is_ending = True
    app = task.app
    parts = _parts(app.backend, group_id)
    # After the results were read: if one has been replaced since, another closer has taken over.
    group = db.rows(JobGroup).filter(name=group_id, closer_id=attempt.context.job_id).first()
    failed = [part for part in parts if part.state in states.PROPAGATE_STATES]
    if group is None or task_states.have_been_requeued([part.job_id for part in failed]):
        return

    attempt.context.has_read(Mask().knowing_secrets(frozenset().union(*(part.secrets for part in parts))))
    body = app.signature(task.request.get(_BODY))
    if failed:
        attempt.owner_id = failed[0].job_id
        # link_error gives a chord's handler to the chords inside it too, and one failure must call it once.
        told = [call for part in failed for call in part.told]
        body.options["link_error"] = [each for each in _error_handlers(body) if _call_of(each) not in told]
        cause = app.backend.exception_to_python(failed[0].result)
        _fail(app, body, f"Dependency {failed[0].task_id} raised {cause!r}", cause)
    elif len(parts) < group.arrived:
        attempt.owner_id = None
        _fail(app, body, "A job of the header has been deleted.", None)
    else:
        lineage = {"parent_id": task.request.parent_id, "root_id": task.request.root_id}
        missing = {name: value for name, value in lineage.items() if not body.options.get(name)}
        body.apply_async((_results(app, group_id, parts),), **missing)
        attempt.closes = group_id


def _parts(backend: Any, group_id: str) -> list[_Part]:
    parts = []
    for memo in db.rows(StoredMemo).filter(name=group_id, part__startswith=groups.ARRIVAL).order_by("id"):
        place, task_id, state, result, told, secrets = backend.from_text(memo.text)
        parts.append(_Part(math.inf if place is None else place, task_id, state, result, memo.job_id, told, secrets))
    return sorted(parts, key=lambda part: part.place)


def _results(app: Any, group_id: str, parts: list[_Part]) -> list[Any]:
    header = app.backend.restore_group(group_id)
    if header is None or not any(isinstance(each, GroupResult) for each in header.results):
        return [part.result for part in parts]
    with allow_join_result():
        return list(header.join_native(timeout=app.conf.result_chord_join_timeout))


def _error_handlers(body: Any) -> list[Any]:
    return list(maybe_list(body.options.get("link_error")) or ())


def _call_of(signature: Any) -> list[Any]:
    return [signature["task"], list(signature["args"]), signature["kwargs"]]


def _fail(app: Any, body: Any, why: str, cause: BaseException | None) -> None:
    logger.warning("A chord's body is not sent. %s", why)
    ignoring = control.ignoring_revokes.set(True)
    try:
        raise ChordError(why) from cause
    except ChordError as error:  # Celery takes the traceback from the exception that is being handled.
        app.backend.chord_error_from_stack(body, error)
        given = body.options
        if given.get("chord") and body.id:  # The chord is itself a member of a chord, which must not wait for ever.
            outer = Context(id=body.id, group=given.get("group_id"), group_index=given.get("group_index"))
            outer.update(chord=given["chord"], root_id=given.get("root_id"))
            arrive(app.backend, outer, states.FAILURE, error, told=list(map(_call_of, _error_handlers(body))))
    finally:
        control.ignoring_revokes.reset(ignoring)
