"""What to tell a developer whose handler no longer fits the steps that its job has stored.

Lists show only a first line, and may cut that. Half of such advice would be dangerous, so it starts on the second.
"""

from collections.abc import Sequence

from queueops.store.records import StoredStep

_NAMED = 5  # steps in one message


def new_before_stored(name: str, kind: str | None, unreached: Sequence[StoredStep]) -> str:
    alike = [step.name for step in unreached if step.kind == kind]
    renamed = (
        f"If it is that step renamed, add replaces={alike[0]!r} to its call."
        if alike
        else "A step cannot replace one of another kind, so if it does the same work, bring the old call back."
    )
    return (
        f"Step {name!r} is new to this job, and the handler has not reached "
        f"{_stored([step.name for step in unreached])}, so it was stopped before any effect.\n{renamed} "
        "If it is really new, if the other was removed, or if the data decides which steps run, add replaces=(). "
        "Then requeue the job."
    )


def out_of_order(name: str, missing: Sequence[str]) -> str:
    return (
        f"The handler has not reached {_stored(missing)}, whose result it first got before that of step {name!r}.\n"
        "In another order, the results could lead it another way. If a step was renamed, give it replaces= with its "
        f"old name. If it was removed, add replaces=() to the call of {name!r}. Then requeue the job."
    )


def another_kind(name: str, was: str | None, now: str | None) -> str:
    return (
        f"Step {name!r} was a call of {was or 'once'}() in an earlier attempt, and is now one of {now or 'once'}().\n"
        "Change it back or, for it to run afresh, give it another name and replaces=(). Then requeue the job."
    )


def another_child(name: str, differences: Sequence[str]) -> str:
    return (
        f"Step {name!r} is not the call that it was in an earlier attempt: {' and '.join(differences)}.\n"
        "If its arguments or its name depend on data that can change, read that data in a checkpoint. "
        f"If it is the same step all the same, add replaces={name!r} to its call. Then requeue the job."
    )


def repeated_enqueue(task: str, wait: str) -> str:
    return (
        f"The handler enqueues {task} outside any step, before its wait in {wait!r} is over.\n"
        "A workflow runs from the top after each wait, so that could be repeated, and has been refused this time. "
        "Make it a step, also if that wait has been removed: "
        "context.once(name, lambda: task.enqueue(...).id, replaces=()). In async code, await "
        "context.aonce with sync_to_async around that lambda. Then requeue the job. That enqueues it once more, "
        "whether or not an earlier attempt has."
    )


def enqueue_before_iterate(task: str, name: str) -> str:
    return (
        f"The handler has enqueued {task} outside any step, before it iterates in {name!r}.\n"
        "It runs from the top each time that it has yielded its slot, so that would be repeated. Make the enqueue, "
        "or the sending of a mail, a step: context.once(name, lambda: task.enqueue(...).id). Then requeue the job. "
        "That enqueues it once more."
    )


def step_while_iterating(name: str, iterating: str) -> str:
    return (
        f"Step {name!r} cannot start while step {iterating!r} iterates.\n"
        "For a side effect of each item, enqueue a job for it. With atomic=True, that happens exactly once."
    )


def another_source(name: str, what: str) -> str:
    return (
        f"Step {name!r} {what}\n"
        "For this job to begin again from the first item, give the step another name and replaces=(). "
        "Then requeue the job."
    )


def lost_error(name: str, what: str) -> str:
    return (
        f"The handler has gone on from an error of step {name!r}, {what}, so this attempt could take another way.\n"
        "Catch the error inside the step's function, and return what the handler needs to know as JSON. "
        "For this job to run that step afresh, give it another name and replaces=(). Then requeue the job."
    )


def not_cancelled_again(name: str) -> str:
    return (
        f"The handler cancelled step {name!r} in an earlier attempt and went on without it, but now waits for it.\n"
        "For it to run afresh, give it another name and replaces=(). Then requeue the job."
    )


def failures_that_stand(names: Sequence[str]) -> str:
    return (
        f"The handler has gone on from the failure of {_stored(names)}, so a retry meets the same failure. "
        "To have such a step tried again, raise its error, or another `from` it."
    )


def _stored(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_NAMED]))
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED:,} more"
    return f"the stored step {listed}" if len(names) == 1 else f"the stored steps {listed}"
