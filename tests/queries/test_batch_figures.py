"""The figures of batches, on every database."""

from datetime import timedelta

import pytest

import queueops
from queueops.models import Job
from queueops.queries.batches import batch_summaries, members, workflows
from queueops.queries.batches.batch_summaries import Which
from queueops.queries.batches.members import Part
from queueops.queries.figures import counts, oldest_wait, status
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import State
from queueops.store import db
from tests.dashboard.batching import batch_with
from tests.store.puppet import ago
from tests.workflows.tasks import approve, batch_of, halve_one, nap
from tests.workflows.tasks import suspended as suspend


def test_a_summary_and_the_lists_agree_with_what_was_done(database, monkeypatch):
    single = batch_of(suspend(halve_one, 2))
    errors = [KeyError("a"), ValueError("row 1"), ValueError("row 2")]
    mixed = batch_with(completed=4, dead=errors, retrying=2, quarantined=1, running=3, waiting=5)
    ids = list(mixed.jobs.values_list("id", flat=True))
    queueops.cancel(ids[-1])
    empty = queueops.batch([])
    found = batch_summaries.summary(mixed.id, db.now())
    pending = {"retrying": 2, "quarantined": 1, "running": 3, "waiting": 4}
    assert found.parts == {"completed": 4, "dead": 3, "cancelled": 1, **pending}
    assert (found.completed, found.failed, found.pending) == (mixed.completed, mixed.failed, mixed.pending)
    assert [(group.cause.exception, group.count) for group in found.causes] == [("ValueError", 2), ("KeyError", 1)]
    assert not found.estimated

    assert members.page(mixed.id, None, 3, after=ids[2]) == (ids[3:6], ids[5])
    assert members.page(mixed.id, Part.RUNNING, 3) == (ids[10:13], None)
    monkeypatch.setattr(members, "WINDOW", 2)
    assert members.page(mixed.id, Part.QUARANTINED, 3) == ([], ids[8])
    assert members.page(mixed.id, Part.QUARANTINED, 3, after=ids[8]).ids == [ids[9]]

    assert batch_summaries.page(5) == ([empty, mixed], None)
    assert batch_summaries.page(1) == ([empty], empty.id)
    assert batch_summaries.page(5, which=Which.OPEN, singles=True) == ([mixed, single], None)
    assert batch_summaries.page(5, which=Which.FAILED) == ([mixed], None)
    monkeypatch.setattr(batch_summaries, "WINDOW", 10)  # One batch, where it looks for failures.
    assert batch_summaries.page(5, which=Which.FAILED) == ([], empty.id)
    assert batch_summaries.page(5, empty.id, Which.FAILED).batches == [mixed]


def test_members_beyond_the_cap_are_estimated_and_the_time_left_follows_the_pace(database, monkeypatch):
    monkeypatch.setattr(members, "CAP", 10)
    monkeypatch.setattr(members, "PROBES", 20)
    batch = batch_with(completed=20, dead=[KeyError("a")] * 2, waiting=100)
    approve.enqueue()  # It is no member.
    done = list(batch.jobs.filter(state="completed").values_list("id", flat=True))
    Job.objects.filter(id__in=done).update(started_at=ago(40))
    found = batch_summaries.summary(batch.id, db.now())
    assert (found.estimated, +found.parts) == (True, {"completed": 20, "dead": 2, "waiting": 100})
    assert found.seconds_left == pytest.approx(200, rel=0.2)
    assert batch_summaries.summary(batch.id, db.now() + timedelta(minutes=5)).seconds_left is None


def test_suspended_jobs_are_counted_apart_from_delayed_ones(database):
    jobs = [suspend(approve), suspend(approve), suspend(nap, 3600), suspend(halve_one, 2)]
    nap.using(run_after=timedelta(hours=2)).enqueue(1)
    assert counts.by_state([State.SUSPENDED, State.SCHEDULED]) == {"suspended": 4, "scheduled": 1}
    by_task = {each.group.task: each.count for each in counts.by_group([State.SUSPENDED])}
    assert by_task == {approve.name: 2, nap.name: 1, halve_one.name: 1}
    assert [(queue.counts["scheduled"], queue.counts["suspended"]) for queue in status.read(Snapshot())] == [(1, 4)]
    batch = batch_of(jobs[-1])
    assert workflows.steps_of(jobs[-1].id, db.now(), 10).children == {batch.id: list(batch.jobs)}


def test_a_job_that_sleeps_past_its_deadline_with_no_worker_counts_as_waiting(database):
    suspend(approve), suspend(nap, 3600)
    assert oldest_wait.by_queue(db.now()) == {}
    assert oldest_wait.by_queue(db.now() + timedelta(minutes=70)) == {"default": pytest.approx(600, abs=60)}
