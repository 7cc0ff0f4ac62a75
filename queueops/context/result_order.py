"""The order in which concurrent steps hand out their results. Any thread may use it.

Code that races its steps, as with ``as_completed``, must see the same winner in every attempt. So results go out one
at a time: first the stored ones, in the order in which they were stored, and then new ones as they are stored.
"""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future

from queueops.rules.workflows import WAITS
from queueops.store.records import StoredStep


class ResultOrder:
    def __init__(self, stored: Sequence[StoredStep]) -> None:
        self.lock = threading.RLock()
        self._turns: OrderedDict[str, Future[None]] = OrderedDict((name, Future()) for name in _first_order(stored))
        self._sequential = {step.name for step in stored if not step.call.concurrent}
        self._call_next()

    def join(self, name: str) -> Future[None]:
        """Done when it is this step's turn. A step that has no place yet takes the last."""
        with self.lock:
            if name not in self._turns:
                self._turns[name] = Future()
                self._call_next()
            return self._turns[name]

    def leave(self, name: str) -> None:
        with self.lock:
            self._turns.pop(name, None)
            self._call_next()

    def leave_up_to(self, name: str) -> None:
        """This is a step of the handler's own thread or task. Give up its place, and those of such steps before it."""
        with self.lock:
            if name not in self._turns:
                return
            for earlier in self.ahead_of(name):
                if earlier in self._sequential:
                    self.leave(earlier)
            self.leave(name)

    def ahead_of(self, name: str) -> list[str]:
        with self.lock:
            return list(itertools.takewhile(lambda each: each != name, self._turns))

    def _call_next(self) -> None:
        first = next(iter(self._turns.values()), None)
        if first and not first.done():
            first.set_result(None)


def _first_order(stored: Sequence[StoredStep]) -> list[str]:
    if not any(step.call.concurrent for step in stored):
        return []
    places = {}
    for step in stored:
        if step.call.inside:
            continue
        if not step.call.concurrent:
            # A result that came after the handler had gone on to this step must not come before it now.
            places[step.name] = step.started
        elif step.ended:
            places[step.name] = step.ended
        elif step.kind in WAITS and not step.is_finished:
            # It is going to suspend the job, so the handler must not first go on with a result that came later.
            places[step.name] = step.started
    return sorted(places, key=places.__getitem__)
