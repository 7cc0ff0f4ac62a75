"""What to tell a developer whose handler no longer fits the steps that its job has stored."""

from collections.abc import Sequence

_NAMED = 5  # steps in one message


def new_before_stored(name: str, unreached: Sequence[str]) -> str:
    return (
        f"Step {name!r} is new to this job, and the handler has not reached {_stored(unreached)}, so it was stopped "
        f"before any effect. If it is that step renamed, add replaces={unreached[0]!r} to its call. "
        "If it is really new, or the other was removed, add replaces=(). "
        "If a name, or an `if` around a step, depends on data that can change, read that data in a checkpoint. "
        "Then requeue the job."
    )


def out_of_order(name: str, missing: Sequence[str]) -> str:
    return (
        f"The handler has not reached {_stored(missing)}, whose result it first got before that of step {name!r}. "
        "In another order, the results could lead it another way. If a step was renamed, give it replaces= with its "
        f"old name. If it was removed, add replaces=() to the call of {name!r}. Then requeue the job."
    )


def another_kind(name: str, was: str | None, now: str | None) -> str:
    return (
        f"Step {name!r} was a call of {was or 'once'}() in an earlier attempt, and is now one of {now or 'once'}(). "
        "Change it back or, for it to run afresh, give it another name and replaces=(). Then requeue the job."
    )


def another_child(name: str, differences: Sequence[str]) -> str:
    return (
        f"Step {name!r} is not the call that it was in an earlier attempt, which ran {' and '.join(differences)}. "
        "If its arguments or its name depend on data that can change, read that data in a checkpoint. "
        f"If it is the same step all the same, add replaces={name!r} to its call. Then requeue the job."
    )


def repeated_enqueue(task: str, wait: str) -> str:
    return (
        f"The handler enqueues {task} outside any step, before its wait in {wait!r}. A workflow runs from the top "
        "after each wait, so that would be repeated, and has been refused this time. Give the enqueue a key, or make "
        "it a step: context.once(name, lambda: task.enqueue(...).id, replaces=()). Then requeue the job. "
        "That enqueues it once more, whether or not an earlier attempt has."
    )


def _stored(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_NAMED]))
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED:,} more"
    return f"the stored step {listed}" if len(names) == 1 else f"the stored steps {listed}"
