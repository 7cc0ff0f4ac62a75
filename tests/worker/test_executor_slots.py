"""One real executor, to which the test speaks as its worker would, with prefetched jobs that have all the time."""

import time

import pytest

from queueops import protocol
from queueops.rules.failures.endings import CANCELLED, Ending
from queueops.store.records import Claim
from queueops.worker.options import WorkerOptions
from queueops.worker.pool import executor_handle
from queueops.worker.pool.attempts import Attempt, News
from queueops.worker.pool.isolated_tasks import IsolatedTasks
from queueops.worker.pool.process import ExecutorProcess
from queueops.worker.pool.template import Template
from queueops.worker.project import Project
from tests.support.waiting import wait_until
from tests.worker.quick import work


class Handle:
    def __init__(self):
        boot = protocol.Boot(settings={}, databases={}, modules=["tests.worker.quick"])
        process = ExecutorProcess(Project(boot, script=[]), Template("this is a test"), slots=1)
        self.executor = executor_handle.Executor(
            process, 1, IsolatedTasks(shares_executors=False), solo=False, options=WorkerOptions()
        )
        self.executor.listed = True
        self.news = News()
        self.until(lambda: self.executor.ready)

    def until(self, condition):
        wait_until(lambda: (self.executor.receive(self.news), condition())[1])

    def send(self, job_id, how, *, queue="default", **fields):
        fields = {"prefetched": True, "timeout": None} | fields
        claim = Claim(job_id, 1, "ann", work.name, queue, f'[["{how}"], {{}}]', "", None, 1, 0, waited=0, **fields)
        self.executor.assign(attempt := Attempt(claim))
        self.executor.send_assigned()
        return attempt

    def endings(self, count):
        self.until(lambda: len(self.news.reports) >= count)
        return [(report.claim.job_id, report.outcome.ending) for report in self.news.reports]


@pytest.fixture
def busy(board, monkeypatch):
    """Its one slot is taken by job 1 until the gate opens."""
    monkeypatch.setattr(executor_handle, "START_WITHIN", 600)
    handle = Handle()
    handle.send(1, "slow", prefetched=False)
    board.wait_for("slow")
    yield handle
    handle.executor.process.close()


def test_a_higher_priority_goes_first_and_a_timeout_starts_with_the_slot(busy, board):
    first = busy.send(2, "noted", timeout=60)
    for job_id, priority in [(3, 0), (4, 5), (5, 0)]:
        busy.send(job_id, "noted", priority=priority)
    busy.executor.withdraw(lambda claim: claim.job_id == 5, "")
    busy.endings(1)  # So the executor has them all.
    opened_at = time.monotonic()
    board.open("go")
    busy.endings(5)
    assert board.notes("noted") == [4, 2, 3] and first.times_out_at > opened_at + 60


def test_a_paused_or_cancelled_job_is_withdrawn_and_says_why(busy, board):
    busy.send(2, "noted", queue="mail")
    cancelled = busy.send(3, "noted")
    busy.send(4, "noted")
    busy.executor.withdraw(lambda claim: claim.queue == "mail", "Its queue was paused.")
    busy.executor.abort(cancelled, CANCELLED, busy.news)
    assert busy.endings(2) == [(2, Ending.WITHDRAWN), (3, Ending.WITHDRAWN)]
    assert [report.outcome.note.split(". ")[1] for report in busy.news.reports] == [
        "Its queue was paused.",
        CANCELLED.note,
    ]
    board.open("go")
    busy.endings(4)
    assert board.notes("noted") == [4]


def test_a_job_that_its_worker_has_taken_back_never_starts(busy, board, monkeypatch):
    monkeypatch.setattr(executor_handle, "START_WITHIN", 0.05)
    busy.send(2, "noted")
    assert busy.endings(1) == [(2, Ending.WITHDRAWN)]
    monkeypatch.setattr(executor_handle, "START_WITHIN", 600)
    busy.send(3, "noted")
    board.open("go")
    busy.endings(3)
    assert board.notes("noted") == [3]
