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
_OURS = tuple(f"{Path(__file__).parents[2] / name}" for name in ("executor", "context", "rules", "backend", "celery"))


@dataclass(frozen=True)
class Signature:
    """How an attempt failed. The store sorts its message into a kind."""

    exception: str
    place: str = ""
    message: str = ""

    def fingerprint(self, task: str) -> str:
        return hashlib.sha256("\0".join((task, self.exception, self.place, self.message)).encode()).hexdigest()[:16]


def signature_of(error: BaseException, mask: Mask) -> Signature:
    while isinstance(error, BaseExceptionGroup):  # A group only says how many errors there were.
        error = error.exceptions[0]
    masked = mask.text(message_of(error)[:100_000])
    first_line = masked[:2_000].strip().partition("\n")[0]
    return Signature(
        exception=storable(type(error).__qualname__, 255),
        place=storable(_place(error), 255),
        # Ids are blanked before the cut, or the length of an id would move the cut.
        message=storable(without_ids(first_line), 255),
    )


def _place(error: BaseException) -> str:
    """The innermost function of the user's own code, without a line number, so that a deploy keeps the cause."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    theirs = [frame for frame in frames if not frame.f_code.co_filename.startswith(_OURS)]
    own = [frame for frame in theirs if not frame.f_code.co_filename.startswith(_LIBRARIES)] or theirs
    if not own:
        return ""
    innermost = own[-1]
    module = innermost.f_globals.get("__name__", "?")
    return f"{module}.{innermost.f_code.co_qualname}"
