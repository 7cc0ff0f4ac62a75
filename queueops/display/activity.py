"""A queue's or a task's activity in words."""

from queueops.display import words
from queueops.queries.activity import Activity


def time_to_drain(activity: Activity) -> str:
    if not activity.backlog:
        return ""
    if activity.seconds_to_drain is None:
        return "not draining"
    return f"{'over' if 'backlog' in activity.capped else 'about'} {words.span(max(activity.seconds_to_drain, 1))}"
