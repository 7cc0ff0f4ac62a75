"""For a worker to import: it notes each statement of an attempt, and each request that makes its worker run some."""

from django.db.backends.utils import CursorWrapper

from queueops.context.base import current
from queueops.executor.link import WorkerLink
from tests.support.board import board


def noting(method):
    def note_and_call(*args, **kwargs):
        if current.get():
            board.note("asked")
        return method(*args, **kwargs)

    return note_and_call


CursorWrapper.execute = noting(CursorWrapper.execute)
WorkerLink.mark = noting(WorkerLink.mark)
