"""What a handler gets with ``takes_context=True``. It is importable before Django is set up."""

from queueops.context.base import Link
from queueops.context.side_effects import SideEffects
from queueops.context.workflow import Workflow

__all__ = ["Context", "Link"]


class Context(SideEffects, Workflow):
    """One attempt at a job, as its handler sees it."""
