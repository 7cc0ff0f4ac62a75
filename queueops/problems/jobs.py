"""Jobs that need a person's decision, or whose work was never done."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from queueops.display import words
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Audit
from queueops.problems.base import Description, Problem, Survey
from queueops.queries.figures import counts
from queueops.queries.snapshot import CAP
from queueops.rules.states import Reason, State
from queueops.store import db
from queueops.store.attempts import contradictions

MOST_CANCELLED = 2_000  # that are looked at, since no index has the reason
_WRONG_FOR = timedelta(days=1)  # how long an answer that has turned out wrong stays on the list
_MOST_WRONG = 10


@dataclass(frozen=True)
class WrongAnswer(Problem):
    """A worker's late outcome has contradicted a person's answer, after the job had gone on."""

    kind = "wrong_answer"
    icon = "quarantine"
    clears = False

    entry: Audit

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for entry in {entry.job_id: entry for entry in contradictions.too_late(_MOST_WRONG)}.values():
            if to_micros(entry.at) >= to_micros(survey.now - _WRONG_FOR):
                yield cls(entry, subject=str(entry.job_id), since=entry.at, tone="bad")

    def describe(self, now: datetime) -> Description:
        title = f"Job {self.entry.job_id} of {self.entry.target} went on after a wrong answer"
        return Description(title, f"{self.entry.note} Check the other system.", f"jobs/{self.entry.job_id}/", "Job")


@dataclass(frozen=True)
class QuarantinedJobs(Problem):
    kind = "quarantine"
    icon = "quarantine"

    count: int
    latest_task: str

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        with db.read() as tx:
            sql = f"SELECT changed_at, task FROM {tx.jobs('recent')} WHERE state = 'quarantined' ORDER BY changed_at"
            first = tx.fetch(f"{sql} LIMIT 1")
            last = first and tx.fetch(f"{sql} DESC LIMIT 1")
            count = counts.by_state([State.QUARANTINED], CAP)[State.QUARANTINED] if last else 0
        if count:
            [(since, _)], [(latest, task)] = first, last
            yield cls(count, task, since=from_micros(since), latest=from_micros(latest))

    def describe(self, now: datetime) -> Description:
        title = f"{words.counted(self.count, 'job', self.count >= CAP)} in quarantine"
        which = f"{'It' if self.count == 1 else 'The latest'} is a job of {self.latest_task}."
        detail = f"{which} Nothing here runs again until a person has looked."
        return Description(title, detail, "quarantine/", "Resolve")

    @property
    def oldest(self) -> datetime | None:
        return self.since


@dataclass(frozen=True)
class ExpiredJobs(Problem):
    """Jobs that have lately expired before their first start. They are cancelled, so no list of failures has them."""

    kind = "expired_jobs"
    icon = "leases"
    alerts = False
    wavers = True

    count: int
    capped: bool
    tasks: list[str]  # The one with the most comes first.

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        with db.read() as tx:
            cancelled = f"FROM {tx.jobs('recent')} WHERE state = 'cancelled' AND changed_at > %s"
            sql = f"SELECT task, changed_at, reason, worker {cancelled} ORDER BY changed_at DESC LIMIT {MOST_CANCELLED}"
            rows = tx.fetch(sql, [to_micros(survey.now) - 3600 * SECOND])
        # One that has had a worker was a dead letter first, and a person has discarded it.
        found = [(task, at) for task, at, reason, worker in rows if reason == Reason.EXPIRED and not worker]
        if found:
            tasks = [task for task, _ in Counter(task for task, _ in found).most_common()]
            yield cls(len(found), len(rows) >= MOST_CANCELLED, tasks, since=from_micros(found[-1][1]))

    def describe(self, now: datetime) -> Description:
        first, *others = self.tasks
        tasks = f"{first} and {words.counted(len(others), 'other task')}" if others else first
        return Description(
            f"{words.counted(self.count, 'job', self.capped)} expired without starting",
            f"In the last hour, of {tasks}. Such a job is cancelled, and its work is not done.",
            "jobs/?state=cancelled&reason=expired&since=1h",
            "Review",
        )
