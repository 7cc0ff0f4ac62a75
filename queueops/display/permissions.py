"""What a person may see, the same on the dashboard, in the admin and in the metrics."""

from typing import Any


def has_permission(user: Any, permission: str) -> bool:
    """Whoever may act on jobs may also look at them."""
    implied = permission == "queueops.view_job" and user.has_perm("queueops.operate_job")
    return bool(implied or user.has_perm(permission))
