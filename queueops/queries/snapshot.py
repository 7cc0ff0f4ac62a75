"""The facts that most others build on."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from queueops.models import Breaker, Job, JobPause, Pause, Worker
from queueops.queries import workers
from queueops.queries.figures import counts
from queueops.queries.workers import JudgedWorker, Status
from queueops.rules.pauses import Scope, Target, pause_keys
from queueops.rules.states import State
from queueops.store import db
from queueops.store.operator import job_pauses, queues

CAP = 5_000  # Every page counts every state, so no higher than this.


@dataclass(frozen=True)
class Snapshot:
    """Make one for each page, command or scrape. A fact is read when first asked for, and then stays as it is."""

    now: datetime = field(default_factory=db.now)

    @cached_property
    def counts(self) -> dict[State, int]:
        """How many jobs are in each state, up to ``CAP``."""
        return counts.by_state(cap=CAP)

    @cached_property
    def pauses(self) -> dict[str, Pause]:
        """The pauses in force, under their queue's name."""
        return {pause.queue: pause for pause in queues.paused().order_by("queue")}

    @cached_property
    def job_pauses(self) -> dict[str, JobPause]:
        """The pauses of tasks and tenants that are in force, under their key."""
        return {pause.key: pause for pause in job_pauses.in_force().order_by("key")}

    @cached_property
    def paused_tenants(self) -> dict[str, JobPause]:
        """The pauses of tenants that are in force, under the tenant."""
        return {pause.name: pause for pause in self.job_pauses.values() if pause.scope == Scope.TENANT}

    @cached_property
    def breakers(self) -> dict[str, Breaker]:
        """Those that are open, under their key."""
        return {breaker.key: breaker for breaker in job_pauses.open_breakers().order_by("key")}

    def holding(self, job: Job) -> JobPause | Breaker | None:
        """What would keep the job from starting, even if no claim has met it yet."""
        for key in pause_keys(job.task, job.tenant) if self.job_pauses else ():
            if key in self.job_pauses:
                return self.job_pauses[key]
        name = job.flow and job.flow.breaker
        return self.breakers.get(Target(Scope.BREAKER, name).key) if name else None

    @cached_property
    def workers(self) -> list[JudgedWorker]:
        return workers.read(self.now)

    @cached_property
    def live_workers(self) -> list[Worker]:
        return [each.worker for each in self.workers if each.status is Status.LIVE]

    def worker(self, worker_id: str) -> JudgedWorker | None:
        return next((each for each in self.workers if each.worker.id == worker_id), None)

    def serving(self, queue: str) -> list[Worker]:
        """The live workers that take the queue's jobs, or would if it were not paused."""
        return [worker for worker in self.live_workers if worker.serves(queue)]

    def is_stalled(self, queue: str) -> bool:
        """Whether no job of the queue can start, because it is paused or no live worker serves it."""
        return queue in self.pauses or not self.serving(queue)
