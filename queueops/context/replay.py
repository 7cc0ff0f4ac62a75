"""How far an attempt has come through the steps that earlier attempts have stored. Any thread may use it.

A stored step is *expected* until the handler reaches it. Meanwhile a step under a new name might be that one, renamed.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

from queueops.context.large_results import LargeResults
from queueops.context.result_order import ResultOrder
from queueops.rules.workflows import WAITS, StepKind
from queueops.store.records import StepRecord, StoredStep

_EFFECTS = (None, StepKind.RUN, StepKind.GATHER)


class Replay:
    def __init__(self, record: StepRecord) -> None:
        self.stored = {step.name: step for step in record.steps}
        self.order = ResultOrder(record.steps)
        self.large_results = LargeResults(record.left_out)
        self._lock = threading.RLock()
        self._tried = record.tried
        self._furthest = 0  # the latest start among the stored steps that have been reached
        self._waits_ahead = {step.name: step for step in record.steps if step.kind in WAITS}
        self._stops_ahead = {step.name for step in record.steps if step.kind in (*WAITS, StepKind.ITERATE)}
        self._expected: dict[str, dict[str, StoredStep]] = defaultdict(dict)  # by family
        self._all_reached: dict[str, Future[None]] = defaultdict(Future)  # likewise
        self._inside: dict[str | None, list[str]] = defaultdict(list)
        self._handling: dict[str | None, list[str]] = defaultdict(list)
        for step in record.steps:
            self._expected[_family(step.kind)][step.name] = step
            self._inside[step.call.inside].append(step.name)
            self._handling[step.call.handling].append(step.name)

    def stored_name(self, name: str, former_names: Sequence[str]) -> str:
        """The name under which this job knows a step that a deploy may have renamed."""
        names = [name, *former_names]
        known = [each for each in names if each in self.stored] or [each for each in names if each in self._tried]
        return known[0] if known else name

    def is_new(self, name: str) -> bool:
        """A step that has failed, or that an operator has undone, is not stored and yet is not new."""
        return name not in self.stored and name not in self._tried

    def has_failed_before(self, name: str) -> bool:
        return name in self._tried and name not in self.stored

    def expected(self, kind: str | None) -> list[StoredStep]:
        """The steps that have not been reached, and that a new one of this kind might really be."""
        with self._lock:
            return list(self._expected[_family(kind)].values())

    def all_reached(self, kind: str | None) -> Future[None] | None:
        """Done once ``expected`` is empty. None if it is so already."""
        with self._lock:
            return self._all_reached[_family(kind)] if self._expected[_family(kind)] else None

    def missing_ahead_of(self, name: str) -> list[str]:
        """The steps whose results come before this one's, and that have not been reached."""
        with self._lock:
            return [each for each in self.order.ahead_of(name) if self._is_expected(each)]

    def stop_ordering_the_missing(self) -> None:
        with self._lock:
            for family in self._expected.values():
                for name in family:
                    self.order.leave(name)

    def wait_ahead(self, inside: str | None) -> str | None:
        """A wait that an earlier attempt has come to, in this step or in any. The code before it is being run again."""
        with self._lock:
            return next((name for name, step in self._waits_ahead.items() if inside in (None, step.call.inside)), None)

    def is_catching_up(self) -> bool:
        """Whether the handler has yet to reach a wait or an iteration that an earlier attempt has come to."""
        return bool(self._stops_ahead)

    def reach(self, name: str, *, is_said_to_be_new: bool) -> None:
        with self._lock:
            step = self.stored.get(name)
            if is_said_to_be_new:
                # The handler has gone past these, so they have been removed. Those further on may yet be renamed.
                expected = [each for family in self._expected.values() for each in family.values()]
                self.excuse(each.name for each in expected if each.started < self._furthest)
            elif step:
                self._furthest = max(self._furthest, step.started)
            if step:
                self._stop_expecting(step)
            if step and not step.call.concurrent and not step.call.inside:
                # The handler itself has come this far, so what it has not reached on its way holds no result back.
                self.order.leave_up_to(name)
            if step and step.is_finished:
                self.excuse(self._inside[name])

    def end(self, name: str, *, has_failed: bool) -> None:
        """The step is about to return or raise."""
        with self._lock:
            self.excuse(self._inside[name])
            if not has_failed:
                self.excuse(self._handling[name])
            if (step := self._waits_ahead.pop(name, None)) and step.ended:
                # Waits that overlapped this one give their results with it, so the code after it is no repeat for them.
                self._waits_ahead = {key: each for key, each in self._waits_ahead.items() if each.started > step.ended}

    def excuse(self, names: Iterable[str]) -> None:
        """Do not expect these steps. If the handler does reach one, it still gets the stored result."""
        with self._lock:
            for name in list(names):
                if self._is_expected(name):
                    self._stop_expecting(self.stored[name])
                    self._waits_ahead.pop(name, None)
                    self.order.leave(name)
                    self.excuse([*self._inside[name], *self._handling[name]])

    def _is_expected(self, name: str) -> bool:
        step = self.stored.get(name)
        return step is not None and name in self._expected[_family(step.kind)]

    def _stop_expecting(self, step: StoredStep) -> None:
        self._stops_ahead.discard(step.name)
        family = _family(step.kind)
        if self._expected[family].pop(step.name, None) and not self._expected[family]:
            self._all_reached[family].set_result(None)


def _family(kind: str | None) -> str:
    """A deploy may turn a side effect into a child job, or the other way round, and the work is still the same."""
    return "effect" if kind in _EFFECTS else str(kind)
