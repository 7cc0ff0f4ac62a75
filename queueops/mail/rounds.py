"""Who has yet to get a mail. Each transfer of it is a *round*, which the job's steps record.

The step ``send N`` is round N's side effect. If the server did not take every recipient, the checkpoint ``left out N``
comes before it. That is a step of its own, so that it is still there when a person answers for a ``send N`` that was
cut off.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from queueops.context import Context
from queueops.mail.failures import NotSent
from queueops.queries.jobs import mail


@dataclass(frozen=True)
class LeftOut:
    """A recipient whom the server did not take."""

    recipient: str
    code: int
    reply: str

    def __str__(self) -> str:
        return f"{self.recipient} ({self.code} {self.reply})"


class Round:
    """The round of this attempt. Its steps are said to be new, since it does not go through the earlier ones again."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._number = 1
        self.still_waiting: list[str] | None = None  # None: nobody has got the mail yet.
        finished = mail.finished_steps(context.job_id)
        while self._left_out_step in finished or self._send_step in finished:
            if self._send_step in finished:
                self.still_waiting = [each["recipient"] for each in finished.get(self._left_out_step, [])]
            self._number += 1

    @property
    def _left_out_step(self) -> str:
        return f"left out {self._number}"

    @property
    def _send_step(self) -> str:
        return f"send {self._number}"

    def leave_out(self, left_out: list[LeftOut]) -> None:
        self._context.checkpoint(self._left_out_step, lambda: [asdict(each) for each in left_out], replaces=())

    def send(self, transfer: Callable[[], Any]) -> Any:
        return self._context.once(self._send_step, transfer, retry_on=NotSent, replaces=())
