"""Decide which failures have the same cause."""

import hashlib
import sysconfig
import traceback
from dataclasses import dataclass
from pathlib import Path

from queueops.rules.failures.messages import without_ids
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import message_of, storable

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
_OURS = tuple(f"{Path(__file__).parents[2] / name}" for name in ("executor", "context", "rules", "backend"))


@dataclass(frozen=True)
class Signature:
    """How an attempt failed. The store sorts its message into a kind."""

    exception: str
    place: str = ""
    message: str = ""

    def fingerprint(self, task: str) -> str:
        return hashlib.sha256("\0".join((task, self.exception, self.place, self.message)).encode()).hexdigest()[:16]


def signature_of(error: BaseException, mask: Mask) -> Signature:
    while isinstance(error, BaseExceptionGroup):  # It only says how many errors there were.
        error = error.exceptions[0]
    first_line = mask.text(message_of(error)[:100_000])[:2_000].strip().partition("\n")[0]
    return Signature(
        exception=storable(type(error).__qualname__, 255),
        place=storable(_place(error), 255),
        message=storable(without_ids(first_line), 255),  # Cut first, the length of an id would move the cut.
    )


def _place(error: BaseException) -> str:
    """The innermost function of the user's own code. It has no line number, so that a deploy keeps the cause."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    theirs = [frame for frame in frames if not frame.f_code.co_filename.startswith(_OURS)]
    own = [frame for frame in theirs if not frame.f_code.co_filename.startswith(_LIBRARIES)] or theirs
    return f"{own[-1].f_globals.get('__name__', '?')}.{own[-1].f_code.co_qualname}" if own else ""
