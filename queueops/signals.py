"""Signals around each attempt. They are sent in the executor, in the handler's thread; errors in receivers are logged.

The sender is the ``Task``. ``attempt_finished`` comes before the outcome is stored, and not at all after a crash.
"""

from django.dispatch import Signal

attempt_started = Signal()
"""Just before the handler, with `context`."""
attempt_finished = Signal()
"""With `context`, `error` (the exception, or `None`) and `outcome`, whose `ending` is a word such as `returned`."""
