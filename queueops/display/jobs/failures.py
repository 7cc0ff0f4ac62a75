"""Errors in words, without their jobs' secrets."""

from queueops.display.jobs.shown import ShownEvent, ShownJob
from queueops.queries.jobs.causes import CauseGroup
from queueops.rules.failures.messages import ANY_WORD, BLANK
from queueops.rules.text import ERROR_LIMIT, storable


def cause_message(group: CauseGroup) -> str:
    sample = ShownJob(group.sample)
    # If the error was stored unmasked, so was the cause, where blanking has changed the secret past recognition.
    if not (group.message and sample.error_was_stored_masked):
        return "Latest: " * (group.count > 1) + latest_error(group)
    if group.count == 1 and _has_blanks(group):
        return latest_error(group).removeprefix(f"{group.cause.exception}: ")
    return f"Various, such as {latest_error(group)}" if group.message == BLANK else sample.text(group.message)


def cause_example(group: CauseGroup) -> str:
    """The latest message in full, where ``cause_message`` has blanks."""
    said = cause_message(group)
    example = latest_error(group).removeprefix(f"{group.cause.exception}: ")
    return example if _has_blanks(group) and example not in said else ""


def latest_error(group: CauseGroup) -> str:
    return storable(ShownJob(group.sample).text(group.sample_note), 400)


def sample_traceback(group: CauseGroup) -> str:
    return ShownJob(group.sample).error


def late_outcome(event: ShownEvent) -> str:
    return f"{event.note}\n{storable(event.detail(), ERROR_LIMIT)}".strip()


def _has_blanks(group: CauseGroup) -> bool:
    return BLANK in group.message or ANY_WORD in group.message
