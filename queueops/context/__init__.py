"""What a handler gets with ``takes_context=True``. It is importable before Django is set up."""

from queueops.context.public import Context

__all__ = ["Context"]
