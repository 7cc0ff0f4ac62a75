"""Rows in rare old forms, written with the tables as they were before the migration that converts them."""

import json

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from queueops.models import Event, Job, Key, Member, RateUse, Rollup, Schedule, Timer
from queueops.rules import flow, histograms
from queueops.rules.arguments import meta
from queueops.rules.flow import Flow, Rate
from queueops.rules.options import Limit
from queueops.rules.schedules.timing import Every
from queueops.store import due
from queueops.store.schedules import declared_schedules, schedule_rows
from tests.upgrade.rows import YEAR_9000

pytestmark = pytest.mark.ci

BEFORE = ("queueops", "0023_incidents_and_logins")
JOB = {"task": "echo", "queue": "default", "priority": 0, "payload": "[[],{}]", "nonce": 1, "max_attempts": 5}
JOB |= {"provisional": False, "on_crash": "retry", "backoff_base": 1, "backoff_max": 1, "state": "ready"}
JOB |= dict.fromkeys(["enqueued_at", "run_after", "changed_at"], 1000)
LONG_RATE = Rate("n" * 200, 1, 86400, "v" * 140)
TRACEBACK = "Traceback (most recent call last):\n  File ...\nshop.errors.Declined: no funds"


def place_of(job):
    return job.state, job.gate, job.gate_key


def test_what_older_workers_left_out_is_filled_in(database, switch_database):
    switch_database()
    apps = MigrationExecutor(connection).migrate([BEFORE]).apps

    def add(model, **values):
        return apps.get_model("queueops", model).objects.create(**values).pk

    def job(**values):
        return add("Job", **JOB | values)

    provisional, known = job(provisional=True), job()
    of_a_number = job(meta_json='{"tenant":42}')
    job(meta_json='{"tenant":null,"about":{"tenant":"acme"}}')
    crashing, killing = job(crashes=2), job(crashes=2, precaution="worker_died")
    cancelled_in_a_wait = job(state="cancelled", run_after=YEAR_9000)
    limited = job(limit_key="(rate) Zoë 🫖", limit_size=2)
    old_key = flow.fitted(f"(rate) {LONG_RATE.name}:{LONG_RATE.value}")
    metered = job(state="blocked", limit_key=old_key, flow_json=flow.encode(Flow(rate=LONG_RATE)))
    add("RateUse", hold=old_key, at=1, until=2, total_before=0, total_after=1)
    add("Recheck", gate="rate", subject=old_key, at=YEAR_9000)
    set_aside = job(state="blocked", limit_key="(keys)")

    batch = add("Batch", total=2, allow_failures=False, created_at=1, action="cancel", action_at=1, action_after=0)
    ended, to_cancel = job(state="completed", batch_id=batch), job(batch_id=batch)
    for member in (ended, to_cancel):
        add("Member", id=member, batch_id=batch, standing="pending")

    failed = job(state="dead", reason="error", backend="default", meta_json='{"tenant": "acme", "none": null}')
    failure = add("Event", job_id=failed, at=1, kind="dead", reason="error", note="Declined: no", detail=TRACEBACK)
    late = add("Event", job_id=failed, at=1, kind="late_outcome", step="charge", detail='"receipt"')
    silent = add("Event", job_id=failed, at=1, kind="late_outcome", step="mail")
    add("Key", digest="d", job_id=failed, task="echo", payload_digest="p", max_attempts=5)
    add("Key", digest="n", job_id=of_a_number, task="echo", payload_digest="p", max_attempts=5)
    add("Rollup", span=60, start=0, runs=histograms.of([0.01, 3, 3]), fine_runs=histograms.fine_of([0.01]))
    add("SchedulePause", stored=False, name="removed", reason="audit", actor="ana", at=1)

    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes("queueops"))

    jobs = Job.objects.in_bulk()
    assert (jobs[provisional].known, jobs[known].known) == (False, True)
    assert (jobs[crashing].precaution, jobs[killing].precaution) == ("crash_suspect", "worker_suspect")
    assert {job.id: job.tenant for job in jobs.values() if job.tenant} == {failed: "acme", of_a_number: "42"}
    assert jobs[cancelled_in_a_wait].run_after == jobs[cancelled_in_a_wait].changed_at
    assert (jobs[limited].gate, jobs[limited].limit) == ("limit", Limit("(rate) Zoë 🫖", 2))
    assert place_of(jobs[metered]) == ("blocked", "rate", LONG_RATE.key)
    assert RateUse.objects.get().rate_key == Timer.objects.get(kind="rate").subject == LONG_RATE.key
    assert place_of(jobs[set_aside]) == ("blocked", "keys", "echo")

    assert Member.objects.get(id=ended).standing == "completed"
    list(due.fire_timers())
    assert Job.objects.get(id=to_cancel).state == "cancelled"

    events = Event.objects.in_bulk()
    assert (events[failure].exception, events[late].happened, events[silent].happened) == (
        "shop.errors.Declined",
        True,
        None,
    )
    assert json.loads(Key.objects.get(digest="d").meta_digests) == meta.digests('{"tenant": "acme"}')
    assert json.loads(Key.objects.get(digest="n").meta_digests) == meta.digests('{"tenant": 42}')
    rollup = Rollup.objects.get()
    assert (sum(rollup.fine_runs.values()), rollup.fine_waits, rollup.untimed) == (3, {}, 0)
    assert 2 < histograms.quantile(rollup.fine_runs, 0.5) < 5

    assert not schedule_rows.current().exists()
    declared_schedules.declare({"removed": Every(60)})
    assert list(Schedule.objects.values_list("every", "next_at", "paused_by", "removed")) == [(60, None, "ana", False)]
