"""Where a task was declared, and what it means when a second declaration has the same name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from types import CodeType
from typing import Any

from queueops.rules.callables import definitions, same_function


@dataclass(frozen=True)
class Origin:
    func: Callable[..., Any]
    module: str  # the one to import so that the task is declared, which a decorator's wrapper does not tell
    place: str  # file and line
    run: CodeType | None  # the module's code, which is a new object at each import; None if none was being imported

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.func, self.module, self.place, None)  # code cannot be pickled

    def __str__(self) -> str:
        outer, *inner = definitions(self.func) or [repr(self.func)]
        return f"{outer}{f' around {inner[-1]}' if inner else ''} ({self.place})"


class Repeat(Enum):
    SAME = auto()  # the same function, or its module was imported again: both objects mean the newer one
    REPLACES = auto()  # the earlier one was left behind, and must not be enqueued any more
    CLASH = auto()


def origin_of(func: Callable[..., Any]) -> Origin:
    """Call it while the task is being declared: it reads the stack."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "queueops.declare"):
        frame = frame.f_back
    caller = frame
    while frame and not (frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals):
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "") if frame else ""
    # Everything runs below the main script, a test or AppConfig.ready() included, without being declared by it.
    if frame and caller and (name != "__main__" or caller.f_globals is frame.f_globals):
        return Origin(func, name, f"{frame.f_code.co_filename}:{frame.f_lineno}", frame.f_code)
    place = f"{caller.f_code.co_filename}:{caller.f_lineno}" if caller else "an unknown place"
    return Origin(func, getattr(func, "__module__", None) or "", place, None)


def repeat(earlier: Origin, later: Origin) -> Repeat:
    if same_function(earlier.func, later.func) or is_reload(earlier, later):
        return Repeat.SAME
    replaces = _is_redefinition(earlier, later) if later.run else _is_declared_afresh(earlier, later)
    return Repeat.REPLACES if replaces else Repeat.CLASH


def is_reload(earlier: Origin, later: Origin) -> bool:
    return bool(earlier.run and later.run and earlier.run is not later.run and earlier.module == later.module)


def _is_declared_afresh(earlier: Origin, later: Origin) -> bool:
    """As by a test that declares its task each time that it runs, or in a shell."""
    names = definitions(earlier.func), definitions(later.func)
    if "<lambda>" in "".join(names[1][:1]):
        return earlier.place == later.place
    return names[0] == names[1] or (earlier.place == later.place and names[0][:1] == names[1][:1])


def _is_redefinition(earlier: Origin, later: Origin) -> bool:
    """A module has two ``def`` statements of one name, and the second hides the first."""
    first, second = (getattr(inspect.unwrap(origin.func), "__code__", None) for origin in (earlier, later))
    if first is None or second is None or first is second or earlier.run is not later.run:
        return False
    return bool(first.co_qualname == second.co_qualname and first.co_qualname.isidentifier())
