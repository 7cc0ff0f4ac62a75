"""How much a worker prefetches. ``rules/prefetch.py`` says which jobs."""

from collections import Counter
from collections.abc import Iterable

from queueops.rules.failures.endings import NO_FAILURE
from queueops.rules.prefetch import WORK_AHEAD, Allowance
from queueops.store.records import Report

_MOST_AT_ONCE = 200  # jobs in one claim; an urgent job waits for up to two such transactions
_MOST_WAITING = 2 * _MOST_AT_ONCE  # so that one claim's jobs run while the next is under way
_MEASURED_AFTER = 20  # attempts
_WEIGHT = 0.1  # of the latest attempt, in a task's run time


class Prefetcher:
    """Only jobs that end earn the right to prefetch more. So a worker whose jobs have turned slow soon stops."""

    def __init__(self) -> None:
        self.quick: dict[str, float] = {}  # the run times of the quick tasks
        self._run_times: dict[str, float] = {}
        self._attempts: Counter[str] = Counter()
        self._earned = 0
        self.needs_a_slot = False  # The last claim stopped at a job that cannot be prefetched.

    def note_ended(self, reports: Iterable[Report]) -> None:
        tasks = set()
        for report in reports:
            if report.outcome.ending in NO_FAILURE:  # Its time says nothing about its task.
                continue
            task = report.claim.task
            usual = self._run_times.get(task, report.seconds)
            self._run_times[task] = usual + (report.seconds - usual) * _WEIGHT
            self._attempts[task] += 1
            tasks.add(task)
            if report.claim.can_wait:
                self._earned += 2
        self._earned = min(self._earned, _MOST_WAITING)
        for task in tasks:
            if self._attempts[task] >= _MEASURED_AFTER and self._run_times[task] <= WORK_AHEAD:
                self.quick[task] = self._run_times[task]
            else:
                self.quick.pop(task, None)

    def note_claim(self, prefetched: int, *, more: bool, needs_a_slot: bool) -> None:
        self.needs_a_slot = needs_a_slot
        if more and not needs_a_slot:
            self._earned = max(self._earned - prefetched, 0)
        else:
            self.start_over()

    def start_over(self) -> None:
        self._earned = 0

    def allowance(self, *, free_slots: int, quick_slots: int, waiting: int, waiting_seconds: float) -> Allowance:
        """``quick_slots`` are free or hold a quick job. ``waiting`` jobs are prefetched already."""
        seconds = quick_slots * WORK_AHEAD - waiting_seconds
        if not self.quick or seconds <= 0 or (self.needs_a_slot and not free_slots):
            return Allowance()
        could_fit = seconds / max(min(self.quick.values()), 1e-6)
        jobs = int(min(self._earned, could_fit, _MOST_AT_ONCE, _MOST_WAITING - waiting))
        return Allowance(jobs, seconds, self.quick) if jobs > 0 else Allowance()
