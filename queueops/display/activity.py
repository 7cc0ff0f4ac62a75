"""A queue's or a task's activity in words."""

from queueops.display import words
from queueops.queries.activity import Activity


def time_to_drain(activity: Activity) -> str:
    if not activity.backlog:
        return ""
    if activity.seconds_to_drain is None:
        return "not draining"
    is_least = "backlog" in activity.capped or activity.may_be_longer
    return f"{'over' if is_least else 'about'} {words.span(max(activity.seconds_to_drain, 1))}"
