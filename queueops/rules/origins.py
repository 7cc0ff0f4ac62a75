"""Where a task was declared, and whether a second declaration may take its name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any


@dataclass
class Origin:
    func: Callable[..., Any]
    module: str  # the one to import so that the task is declared, which a decorator's wrapper does not tell
    place: str  # file and line
    module_code: CodeType | None = None  # a new object at each import; None if no module was being imported
    is_outdated: bool = False  # a later declaration has taken its name, and means something else by it

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, module_code=None))  # Code cannot be pickled.


def origin_of(func: Callable[..., Any]) -> Origin:
    """Where ``func`` is being declared. Call this during the declaration: it looks for the module being imported."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "queueops.declare"):
        frame = frame.f_back
    caller = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown place"
    while frame and not (frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals):
        frame = frame.f_back
    # Everything runs below the main script, tests and AppConfig.ready() included, so that counts as no import.
    if frame is None or frame.f_globals["__name__"] == "__main__":
        return Origin(func, module=getattr(func, "__module__", None) or "", place=caller)
    return Origin(
        func,
        module=frame.f_globals["__name__"],
        place=f"{frame.f_code.co_filename}:{frame.f_lineno}",
        module_code=frame.f_code,
    )


def is_imported_again(earlier: Origin, later: Origin) -> bool:
    if earlier.module_code is None or later.module_code is None:
        return False
    return earlier.module == later.module and earlier.module_code is not later.module_code


def is_declared_afresh(earlier: Origin, later: Origin) -> bool:
    """Whether, outside any import, the same line ran again (in a test) or a ``def`` was typed again (in a shell)."""
    if earlier.module_code or later.module_code:
        return False
    if earlier.place == later.place:
        return True
    name = getattr(earlier.func, "__name__", "")
    return earlier.func != later.func and name.isidentifier() and name == getattr(later.func, "__name__", "")
