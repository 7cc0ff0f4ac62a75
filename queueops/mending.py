"""A stored job with other arguments: as a mend of the job itself, or as the request for a copy."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from queueops import registry
from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.masking import Names, mask_for, mask_of
from queueops.models import Event, Job, Step
from queueops.registry import extensions
from queueops.rules.arguments import payloads
from queueops.rules.arguments.calls import as_json
from queueops.rules.arguments.meta import TRACE_CONTEXT
from queueops.rules.requests import Request
from queueops.rules.secrets import unmasking
from queueops.rules.secrets.masks import MASKED, load
from queueops.store import db
from queueops.store.operator.mends import Mend

Args = Sequence[Any] | None  # For both, None stands for those that the job has.
Kwargs = Mapping[str, Any] | None

_ESCAPED_MASK = json.dumps(MASKED).strip('"')  # as a payload would hold it
_NAMED = 10  # changes in a note


def mend_of(job: Job, args: Args, kwargs: Kwargs) -> Mend:
    """Raises ``InvalidJob``."""
    request = _request(job, args, kwargs, job.meta_json)
    envelope = job.envelope
    if envelope:
        envelope = extensions.of_envelopes().mended_envelope(envelope, request.payload)
    request = _with_meta(job, request, job.meta_json, also_kept=f"{_history(job)} {envelope or ''}")
    changes = _in_words(job, request)
    return Mend(job.payload, request.payload, request.meta, request.flow, envelope, changes, mask_of(job))


def copy_of(job: Job, args: Args, kwargs: Kwargs) -> Request:
    """A copy has the job's queue, priority and meta, and nothing that ties it to the job. Raises ``InvalidJob``."""
    given = payloads.decode_meta(job.meta_json)
    meta = payloads.encode_meta({name: value for name, value in given.items() if name not in TRACE_CONTEXT})
    request = _request(job, args, kwargs, meta)._replace(queue=job.queue, priority=job.priority)
    if job.envelope:
        request = extensions.of_envelopes().as_copy(request, job.envelope)
    return _with_meta(job, request, meta, also_kept=request.foreign.envelope if request.foreign else "")


def with_secrets_restored(job: Job, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """For arguments that a person has edited as they are shown. Raises ``InvalidJob``."""
    _check_kinds(args, kwargs)
    shown = mask_of(job).payload or [[], {}]
    real_args, real_kwargs = unmasking.restored_call([args or [], kwargs or {}], shown, _stored(job))
    return (None if args is None else real_args), (None if kwargs is None else real_kwargs)


def obstacle(job: Job) -> str:
    """Why no other arguments could be given to the job, here. Empty if some could."""
    task = _task_of(job)
    if task is None:
        return f"This process does not have the task {job.task}, so it cannot check arguments for it."
    if task.why_not_by_hand:
        return task.why_not_by_hand
    return extensions.of_envelopes().why_arguments_are_fixed(job.envelope) if job.envelope else ""


def _history(job: Job) -> str:
    """What a job keeps besides its arguments, and has not stored masked."""
    steps = db.rows(Step).filter(job_id=job.id).values_list("name", "result_json")
    events = db.rows(Event).filter(job_id=job.id).values_list("step", "note", "detail")
    own = (job.key, job.error, job.awaits)
    return " ".join(text for row in (own, *steps, *events) for text in row if text)


def _request(job: Job, args: Args, kwargs: Kwargs, meta: str | None) -> Request:
    _check_kinds(args, kwargs)
    if said := obstacle(job):
        raise InvalidJob(said)
    task = _task_of(job)
    assert task
    old_args, old_kwargs = _stored(job)
    try:
        request = task.using(meta=payloads.decode_meta(meta)).request(
            old_args if args is None else args, old_kwargs if kwargs is None else kwargs
        )
    except InvalidJob as error:  # It may quote an argument that whoever reads it has never seen.
        raise InvalidJob(mask_of(job).text(str(error))) from None
    if _ESCAPED_MASK in request.payload and _ESCAPED_MASK not in job.payload:
        raise InvalidJob(f"The arguments hold {MASKED}, which is how a secret is shown. Give its real value.")
    return request


def _with_meta(job: Job, request: Request, meta: str | None, *, also_kept: str) -> Request:
    """The meta stays as it was: a middleware has just seen the operator, and not whoever the job is for."""
    # An old secret is kept only if something else still quotes it, and so has to be masked.
    quoted = mask_of(job).secrets_in(f"{request.payload} {payloads.without_listed_secrets(meta)} {also_kept}")
    quoted -= mask_for(job.task, request.payload, names=Names()).secrets  # Any reader finds these.
    secrets = {*(payloads.listed_secrets(request.meta) or ()), *quoted}
    needs_a_list = secrets or payloads.listed_secrets(request.meta) is not None
    return request._replace(
        meta=payloads.listing_secrets(meta, secrets) if needs_a_list else payloads.without_listed_secrets(meta)
    )


def _task_of(job: Job) -> Task[..., Any] | None:
    if job.backend:
        from queueops import backend  # needs django.tasks, which Django 5.2 has only with the backport

        return backend.as_enqueued(job.task, job.backend)
    return registry.find_available(job.task)


def _check_kinds(args: object, kwargs: object) -> None:
    if args is not None and not isinstance(args, list | tuple):
        raise InvalidJob(f"args must be a list, such as [42], and not of type {type(args).__name__}.")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        example = json.dumps({"order_id": 42})
        raise InvalidJob(f"kwargs must be a dict, such as {example}, and not of type {type(kwargs).__name__}.")


def _stored(job: Job) -> list[Any]:
    """``[args, kwargs]``. A damaged payload counts as none, so that it can be typed anew."""
    match load(job.payload):
        case [list(args), dict(kwargs)]:
            return [args, kwargs]
    return [[], {}]


def _in_words(job: Job, request: Request) -> str:
    """Which arguments change, by name alone: the audit outlives a job that is deleted. Empty if none does."""
    names = request.parameters.positional
    changes = list(_changes(_by_name(_stored(job), names), _by_name(json.loads(request.payload), names)))
    if not changes:
        return ""
    more = f", and {len(changes) - _NAMED:,} more" if len(changes) > _NAMED else ""
    said = f"Its arguments were mended: {', '.join(changes[:_NAMED])}{more}."
    return mask_for(job.task, request.payload, request.meta).text(said)


def _by_name(call: list[Any], names: Sequence[str]) -> dict[str, str]:
    args, kwargs = call
    placed = {names[place] if place < len(names) else f"args[{place}]": arg for place, arg in enumerate(args)}
    return {name: as_json(value) for name, value in (placed | kwargs).items()}


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    for name, value in before.items():
        if name not in after:
            yield f"{name} removed"
        elif after[name] != value:
            yield f"{name} changed"
    yield from (f"{name} added" for name in after if name not in before)
