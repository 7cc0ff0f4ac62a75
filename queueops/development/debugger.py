"""Notice that a person is at the prompt of pdb, or of a debugger that is built like it, such as ipdb or pudb."""

import sys
import traceback
from types import FrameType


def in_debugger() -> bool:
    """In any thread."""
    return any(map(is_under_debugger, sys._current_frames().values()))


def is_under_debugger(innermost: FrameType | None) -> bool:
    return innermost is not None and any(
        frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") in ("pdb", "pudb.debugger")
        for frame, _ in traceback.walk_stack(innermost)
    )
