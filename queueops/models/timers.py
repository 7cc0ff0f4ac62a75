"""Reminders to look at something again."""

from enum import StrEnum, auto

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel
from queueops.models.columns import choices_of


class TimerKind(StrEnum):
    """What to look at. ``store.due`` has the function that each kind calls."""

    # A gate may have room for jobs that it holds. These are named as the gates are, and the subject is a gate key.
    LINE = auto()
    RATE = auto()
    LIMIT = auto()
    PAUSE = auto()
    # The subject of these is a batch's id.
    BATCH_END = auto()  # its last member may have ended
    BATCH_ACTION = auto()  # its cancel or retry has further members to reach
    # The subject of these is a job's id.
    WAKE = auto()  # the deadline of its wait has come
    EXPIRY = auto()
    WANTED = auto()  # until this fires, no enqueue is merged into the job, because a claim has come for it


# These can make a job ready, so a worker with a free slot fires them without waiting for the leader.
MAKE_WORK = (TimerKind.LINE, TimerKind.RATE, TimerKind.LIMIT, TimerKind.PAUSE, TimerKind.BATCH_END, TimerKind.WAKE)


class Timer(QueueModel):
    """A timer decides nothing: whoever fires it reads the facts afresh. So one too many does no harm."""

    kind = NameField(max_length=12, choices=choices_of(TimerKind))
    subject = NameField(max_length=255)
    at = InstantField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_timer_due", fields=["kind", "at"]),
            models.Index(name="queueops_timer_subject", fields=["subject"]),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}"
