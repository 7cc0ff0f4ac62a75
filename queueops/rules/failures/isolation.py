"""Which jobs may run beside which."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

SUSPECT_AFTER = 2  # crashes in a row after which a job is delayed, and then runs alone
_SPARE_EXECUTORS = 4


class Precaution(StrEnum):
    """What a job's earlier attempts ask of its next one."""

    BYSTANDER = auto()  # The job was killed along with another, so the next such kill waits for it.
    WORKER_DIED = auto()  # One death is seldom a job's doing, so the job is only kept away from the suspects below.
    # Jobs with the precautions below run alone, in an executor of their own.
    WORKER_SUSPECT = auto()  # The job may kill whole workers, so it also runs beside no job that was in such a death.
    CRASH_SUSPECT = auto()
    HUNG = auto()
    BLOCKED_LOOP = auto()


PROVEN = (Precaution.HUNG, Precaution.BLOCKED_LOOP)
ALONE = (*PROVEN, Precaution.CRASH_SUSPECT, Precaution.WORKER_SUSPECT)
IN_A_WORKERS_DEATH = (Precaution.WORKER_DIED, Precaution.WORKER_SUSPECT)

WHY_ALONE: dict[str | None, str] = {
    Precaution.WORKER_SUSPECT: "its worker was lost while it ran, and it may have been the cause",
    Precaution.CRASH_SUSPECT: "it has crashed, and may have been the cause",
    Precaution.HUNG: "it has had to be killed",
    Precaution.BLOCKED_LOOP: "it has blocked the event loop",
}
ISOLATED = "it is declared with isolate=True"


def spare_executors(processes: int) -> int:
    """How many executors a worker may have besides its regular ones: for jobs that run alone, and retired ones."""
    return max(_SPARE_EXECUTORS, processes)


def after_crash(before: str | None, *, with_worker: bool, suspect: bool) -> str | None:
    """The precaution of a job that has just crashed, given the one that it had ``before``."""
    if with_worker or before in IN_A_WORKERS_DEATH:
        return Precaution.WORKER_SUSPECT if suspect or before in ALONE else Precaution.WORKER_DIED
    return Precaution.CRASH_SUSPECT if suspect and before not in ALONE else before


class Capacity(NamedTuple):
    """What a worker can start, beyond having a free slot. A job that does not fit stays ready, for any worker."""

    executors: int = _SPARE_EXECUTORS  # that can be started for a job that runs alone
    present: frozenset[str] = frozenset()  # the precautions in IN_A_WORKERS_DEATH that the running jobs have
    tasks_alone: Mapping[str, str] = {}  # by name: why their jobs run alone
    backends_alone: frozenset[str] = frozenset()  # the django.tasks backends with isolate=True
    is_inline: bool = False  # whether the worker runs every job itself, without executor processes

    def why_alone(self, task: str, backend: str | None, precaution: str | None) -> str | None:
        if self.is_inline:
            return None
        if backend in self.backends_alone:
            return ISOLATED
        return WHY_ALONE.get(precaution) or self.tasks_alone.get(task)

    @property
    def barred(self) -> tuple[str, ...]:
        """The precautions of the jobs that do not fit."""
        barred = () if self.executors else ALONE
        if Precaution.WORKER_SUSPECT in self.present:
            return *barred, *IN_A_WORKERS_DEATH
        return (*barred, Precaution.WORKER_SUSPECT) if self.present else barred

    def after_starting(self, precaution: str | None, *, alone: bool) -> "Capacity | None":
        """What the worker can still start after this job. None if the job does not fit."""
        if precaution in self.barred or (alone and not self.executors):
            return None
        present = self.present
        if precaution in IN_A_WORKERS_DEATH:
            present = present | {precaution}
        executors = self.executors - 1 if alone else self.executors
        return self._replace(executors=executors, present=present)
