"""A job's ``context.iterate`` in words. The sentences name the step, so the caller masks them."""

from datetime import datetime

from queueops.display import words
from queueops.queries.jobs.iterations import Iteration


def done(iteration: Iteration) -> str:
    return f"{iteration.cursor.done:,} of {iteration.total:,}"


def pace(iteration: Iteration) -> str:
    """Empty if there is no telling."""
    per_second = iteration.per_second
    if not per_second:
        return ""
    for seconds, unit in ((1, "a second"), (60, "a minute")):
        if per_second * seconds >= 2:
            return f"{per_second * seconds:,.0f} {unit}"
    return f"{words.share_done(per_second * 3600, None)} an hour"


def time_left(iteration: Iteration) -> str:
    """Empty if there is no telling."""
    seconds = iteration.seconds_left
    return "" if seconds is None else f"about {words.span(max(seconds, 1))}"


def in_one_line(iteration: Iteration) -> str:
    said = f"{done(iteration)} in “{iteration.step.name}”"
    return f"{said}, at {pace(iteration)}; {time_left(iteration)} left" if iteration.per_second else said


def paused(iteration: Iteration, now: datetime) -> str:
    """For a job that is suspended in the step."""
    if not iteration.pause:
        return "It has been resumed, and is about to go on."
    return f"Paused{_by_whom(iteration, now)} It goes on from its cursor when it is resumed."


def pause_to_come(iteration: Iteration, now: datetime) -> str:
    """For a job that has not suspended yet."""
    return f"It pauses before its next chunk, as asked{_by_whom(iteration, now)}"


def _by_whom(iteration: Iteration, now: datetime) -> str:
    request = iteration.pause
    assert request
    by = f" by {request.actor}" if request.actor else ""
    why = f": {request.note.rstrip('.')}" if request.note else ""
    return f"{by} {words.ago(request.at, now)}{why}."
