"""A queue's or a task's activity in words."""

from queueops.display import words
from queueops.queries.figures.activity import Activity


def count_of(activity: Activity, field: str) -> str:
    """Such as "2,000+", where the count stopped at its cap."""
    return f"{getattr(activity, field):,}{'+' if field in activity.capped else ''}"


def time_to_drain(activity: Activity) -> str:
    if not activity.backlog:
        return ""
    if activity.seconds_to_drain is None:
        return "not draining"
    is_least = "backlog" in activity.capped or activity.may_be_longer
    return f"{'over' if is_least else 'about'} {words.span(max(activity.seconds_to_drain, 1))}"
