"""The state of one attempt, which the code that runs a handler shares with the handler's ``Context``."""

import functools

from queueops.context import frames
from queueops.context.base import current
from queueops.context.iterating import Iterating
from queueops.context.public import Context
from queueops.context.side_effects import SideEffects


class InnerContext(SideEffects, Iterating):
    keeps_tracebacks = False  # until ``close``, for a test that may raise the handler's error

    @functools.cached_property
    def public(self) -> Context:
        """For the handler, middleware and signals. They all get the same object, so they can keep things on it."""
        return Context(self)

    def release(self) -> None:
        """Call it when the handler has ended, so that its memory is freed without the garbage collector.

        Each thing that is let go of here leads back to the context, or to the handler's variables.
        """
        vars(self).pop("public", None)
        if self.background:
            self.background.unfinished()  # which forgets the tasks and calls that have finished
        if not self.keeps_tracebacks:
            frames.free(self._errors())
            self.left_the_handler.clear()

    def close(self) -> None:
        """Call it once the outcome is reported. What the handler had left running may have ended since ``release``."""
        self.background = None
        self.keeps_tracebacks = False
        self.release()

    def _errors(self) -> list[BaseException | None]:
        return [
            *self.left_the_handler,
            self.step_error,
            self.misuse,
            self.unstorable,
            *self.retried_by_steps,
            *self.discarded_by_steps,
            *self._failed_steps.errors(),
            *[error for error, _ in list(self.raised_by_waits.values())],
        ]


def running() -> InnerContext:
    """The attempt that the calling code runs in."""
    context = current.get()
    assert context
    return context
