"""The state of one attempt, which the code that runs a handler shares with the handler's ``Context``."""

import functools

from queueops.context.base import current
from queueops.context.public import Context
from queueops.context.side_effects import SideEffects
from queueops.context.workflow import Workflow


class InnerContext(SideEffects, Workflow):
    @functools.cached_property
    def public(self) -> Context:
        """For the handler, middleware and signals. They all get the same object, so they can keep things on it."""
        return Context(self)

    def release_public(self) -> None:
        """Call it when the attempt has ended. The two refer to each other, which only the garbage collector undoes."""
        vars(self).pop("public", None)


def running() -> InnerContext:
    """The attempt that the calling code runs in."""
    context = current.get()
    assert context
    return context
