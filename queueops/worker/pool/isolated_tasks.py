"""The tasks whose jobs run alone on this worker."""

from queueops import registry
from queueops.rules.failures.isolation import ISOLATED, PROVEN, Precaution
from queueops.store.records import Report

_PROBATION = 3  # clean runs in a row, after which a task's jobs share executors again
_NEEDS_A_PROCESS = "its task needs a process to itself, and this worker has a --concurrency above 1"
_WHY = {
    Precaution.HUNG: "a recent job of its task would not stop",
    Precaution.BLOCKED_LOOP: "a recent job of its task blocked the event loop",
}


class IsolatedTasks:
    """The tasks whose jobs get an executor of their own.

    What one job of a task has done to its neighbours, the next is likely to do too.
    """

    def __init__(self, *, shares_executors: bool) -> None:
        self._shares_executors = shares_executors
        self._clean_runs: dict[str, int] = {}
        # Why, by task. The dict is replaced and never changed, so that whoever has it can tell when it is outdated.
        self.why = {task.name: ISOLATED for task in registry.all_tasks() if task.isolate}
        if shares_executors:
            self.why |= {task.name: _NEEDS_A_PROCESS for task in registry.all_tasks() if task.needs_a_process}

    def add(self, task: str, precaution: Precaution) -> None:
        if self._shares_executors and self.why.get(task) not in (ISOLATED, _NEEDS_A_PROCESS):
            self._clean_runs[task] = 0
            self.why = self.why | {task: _WHY[precaution]}

    def ran_alone(self, report: Report) -> None:
        task = report.claim.task
        if task in self._clean_runs and report.outcome.precaution not in PROVEN:
            self._clean_runs[task] += 1
            if self._clean_runs[task] >= _PROBATION:
                del self._clean_runs[task]
                self.why = {name: why for name, why in self.why.items() if name != task}
