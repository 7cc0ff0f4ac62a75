"""The page of what holds jobs back, the problems that lines make, and the time that held jobs take to drain."""

import pytest

import queueops
from queueops import problems
from queueops.models import Job
from queueops.queries.flow import blocked, holds, lines
from queueops.queries.snapshot import Snapshot
from tests.cli.command import cli
from tests.dashboard.flowing import hook, pay, render, stalled
from tests.dashboard.situations import enqueue_many, settle, text
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago, report

pytestmark = pytest.mark.slow_on_servers


def kinds():
    return [problem["kind"] for problem in cli("status", "--json").json["problems"]]


def hold_one_of_each():
    """Returns the head of the line, and the first job that the rate holds and that the limit holds."""
    (head,), behind = stalled(1, behind=3)
    paid, rendered = [pay.enqueue().id for _ in range(4)], [render.enqueue("acme").id for _ in range(2)]
    worker = Puppet("bob")
    assert len(worker.claim() + worker.claim()) == 3
    for hours, ids in enumerate([rendered[1:], paid[2:], behind], 1):
        assert Job.objects.filter(id__in=ids, state="blocked").update(changed_at=ago(hours * 3600)) == len(ids)
    return head, paid[2], rendered[1]


@pytest.mark.parametrize("looked_at", [2000, 2])
def test_each_line_rate_and_limit_is_listed_with_the_longest_wait_first(database, viewer, monkeypatch, looked_at):
    monkeypatch.setattr(blocked, "MOST_OLDEST", looked_at)  # With 2, the line has them all.
    head, paid, rendered = hold_one_of_each()
    page = viewer.get("/queue/held/")
    assert text(page).endswith(
        f"flowing.hook for c0 Behind job {head}, which is dead. Requeue or cancel that job to let the line go on. "
        "stalled line Behind it 3 jobs Longest wait 3 h "
        f"stripe At most 2 an hour may start. The first is job {paid}. rate Held 2 jobs Longest wait 2 h "
        f"flowing.render for acme At most 1 may run at once. The first is job {rendered}. "
        "limit Held 1 job Longest wait 1 h"
    )
    assert f'href="/queue/jobs/{head}/"' in page.text


def test_a_list_that_is_cut_says_so(viewer, monkeypatch):
    stalled(52)
    assert text(viewer.get("/queue/held/")).endswith("And 2 more. All blocked jobs →")
    monkeypatch.setattr(blocked, "MOST_OLDEST", 51)
    monkeypatch.setattr(holds, "_MOST_PROBED", 5)
    assert "And at least 2 more. There are too many to look at them all" in text(viewer.get("/queue/held/"))


def test_the_reads_cost_no_more_as_lines_grow_longer_and_more(database, monkeypatch):
    for module, name in [(blocked, "MOST_OLDEST"), (holds, "_MOST_PROBED"), (lines, "CAP"), (lines, "_MOST_IDLE")]:
        monkeypatch.setattr(module, name, 5)
    stalled(6, behind=7)

    def cost():
        return work_done_by(lambda: (holds.read(Snapshot(), 5), lines.stopped()))

    before = cost()
    queueops.enqueue_many(hook.prepare(name) for n in range(200) for name in ("c0", f"d{n}", f"d{n}"))
    assert cost() < before * 3 / 2


@pytest.mark.parametrize(("ending", "state"), [("error", "dead"), ("permanent", "quarantined")])
def test_a_stopped_head_is_a_problem_while_a_job_is_behind_it(viewer, ending, state):
    (head,), _ = stalled(1, behind=0, ending=ending)
    assert "stalled_lines" not in kinds()
    hook.enqueue("c0")
    for shown in (text(viewer.get("/queue/")), cli("status").out):
        assert f"A line of flowing.hook is stalled: job {head} is {state}" in shown
        assert "1 job waits until it has completed or is cancelled. That is the line for “c0”." in shown
    queueops.cancel(head)
    assert "stalled_lines" not in kinds()


def test_heads_that_are_in_nobodys_way_do_not_hide_one_that_is(database, monkeypatch):
    monkeypatch.setattr(lines, "_MOST_IDLE", 2)
    heads, _ = stalled(7, behind=0)
    hook.enqueue("c3")
    assert lines.stopped().head.id == heads[3]


def test_a_head_that_is_due_far_ahead_is_named_but_calls_nobody(database, viewer):
    Puppet()
    head = hook.using(run_after=86400).enqueue(7)
    hook.using(run_after=2 * 86400).enqueue(7)
    hook.using(run_after=20).enqueue(8), hook.enqueue(8)
    assert kinds() == []
    hook.enqueue(7)
    assert f"A line of flowing.hook is held up: job {head.id} is not due for 24 h" in text(viewer.get("/queue/"))
    assert problems.urgent(Snapshot()) == []


def test_waiting_for_a_rate_is_no_problem_and_takes_as_long_as_the_rate_says(viewer):
    worker = Puppet()
    enqueue_many(20)
    for _ in range(9):
        pay.enqueue()
    settle(worker, [report(claim) for claim in worker.claim(50)])
    worker.claim()
    assert Job.objects.filter(state="blocked").update(changed_at=ago(86400), run_after=ago(86400)) == 7
    assert kinds() == []
    cli("health")
    assert "Backlog 7 Oldest wait \N{EN DASH} Time to drain about 4 h" in text(viewer.get("/queue/queues/"))


def test_jobs_behind_a_dead_head_are_not_draining_however_busy_their_queue_is(viewer):
    stalled(1)
    worker = Puppet("bob")
    enqueue_many(5)
    settle(worker, [report(claim) for claim in worker.claim()])
    assert "Time to drain not draining" in text(viewer.get("/queue/queues/"))
