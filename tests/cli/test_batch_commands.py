import pytest

import queueops
from queueops.cli import batches
from queueops.models import Audit, Job
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.integrations.tasks import sign_up
from tests.support.jobs import where
from tests.support.shop.tasks import refuse
from tests.workflows.tasks import halve, halve_all, halve_one, mend, summarise, suspended

pytestmark = pytest.mark.usefixtures("db")


def halving(*numbers, **options):
    return queueops.batch(map(halve.prepare, numbers), **options)


def ids(*words):
    return [each["id"] for each in cli(*words, "--json").json]


def test_a_batch_is_shown_with_its_counts_its_causes_and_the_job_that_waits(database):
    batch = halving(2, 3, 4, 5, 6, name="import 7", then=summarise.prepare())
    run_jobs(limit=4)
    shown = cli("batch", batch.id, "--json").json
    assert [shown[key] for key in ("status", "total", "completed", "failed", "pending")] == ["open", 5, 2, 2, 1]
    assert (shown["waiter"], shown["counts"]["dead"], shown["estimated"]) == (batch.then.id, 2, False)
    assert [(cause["count"], cause["task"]) for cause in shown["causes"]] == [(2, halve.name)]
    text = cli("batch", f"#{batch.id}").out
    assert "import 7" in text and "2 of 5 completed, 2 failed" in text and "is odd" in text
    assert f"job {batch.then.id}, {summarise.name}" in text and f"queueops retry-batch {batch.id}" in text
    halve.enqueue(1)
    members = [job.id for job in batch.jobs]
    assert ids("jobs", "--batch", batch.id) == members[::-1]
    assert ids("jobs", "--batch", batch.id, "--state", "dead") == [members[3], members[1]]
    assert f"{batch.id} (import 7)" in cli("show", members[0]).out
    assert cli("show", members[0], "--json").json["batch"] == batch.id
    cli("jobs", "--batch", batch.id, "--search", "odd", code=2)


def test_batches_are_listed_newest_first_and_narrowed(monkeypatch):
    monkeypatch.setattr(batches, "PAGE", 2)
    assert "No batch matches" in cli("batches").out
    done, failed = halving(2), halving(1, 2, name="odd ones")
    halve_one.enqueue(2)
    run_jobs()
    waiting = halving(2)
    assert ids("batches") == [waiting.id, failed.id, done.id]
    assert len(ids("batches", "--singles")) == 4
    assert (ids("batches", "--open"), ids("batches", "--failed")) == ([waiting.id], [failed.id])
    listed = cli("batches", "--limit", 2)
    assert "odd ones  failed  1 of 2 completed, 1 failed" in listed.out and "Only the newest 2" in listed.err


def test_retrying_a_batch_requeues_its_dead_and_the_job_that_died_of_them():
    batch = halving(1, 2, then=summarise.prepare())
    run_jobs()
    assert f"queueops retry-batch {batch.id}" in cli("show", batch.then.id).out
    mend(batch.jobs[0])
    said = cli("retry-batch", batch.id, "--actor", "ann", "--note", "mended", "--json").json
    assert (said["counts_before"]["dead"], said["counts"]["dead"], said["pending"]) == (1, 0, 1)
    assert Audit.objects.filter(action="retry_batch", actor="ann", note="mended").exists()
    run_jobs()
    assert batch.then.result["results"] == [4, 1]
    assert "no dead job to retry: 2 completed" in cli("retry-batch", batch.id, code=4).err


def test_retrying_a_batch_that_has_completed_since_revives_the_job_that_is_still_dead_of_it():
    batch = halving(1, then=summarise.prepare())
    run_jobs()
    mend(batch.jobs[0])
    cli("requeue", batch.jobs[0].id)
    Job.objects.filter(id=batch.then.id).update(state="dead", reason="batch_failed")  # as version 0.2.0 left it
    run_jobs()
    cli("retry-batch", batch.id)
    run_jobs()
    assert where(batch.then) == "completed"


def test_cancelling_a_batch_says_what_it_left_alone():
    batch = queueops.batch([refuse.prepare(), halve.prepare(2), halve.prepare(4)])
    run_jobs(limit=1)
    assert "Now     2 cancelled, 1 quarantined" in cli("cancel-batch", batch.id).out
    assert [job.state for job in batch.jobs] == ["quarantined", "cancelled", "cancelled"]
    assert "no job that can be cancelled" in cli("cancel-batch", batch.id, code=4).err


@pytest.mark.parametrize("name", ["batch", "retry-batch", "cancel-batch"])
def test_a_batch_that_does_not_exist_has_its_own_exit_code(name):
    assert "Batch 99 does not exist" in cli(name, 99, code=3).err


def test_the_causes_of_a_batch_are_masked():
    batch = queueops.batch([sign_up.prepare(email="ann@example.com", password="hunter2hunter2")])
    run_jobs()
    for text in (cli("batch", batch.id).out, cli("batch", batch.id, "--json").out):
        assert "is too weak" in text and "hunter2" not in text


def test_a_job_that_waits_for_a_batch_is_suspended_and_has_no_date():
    job = suspended(halve_all, [2, 4])
    shown = cli("show", job.id, "--json").json
    assert [shown[key] for key in ("state", "suspended", "awaits", "run_after")] == ["suspended", True, "all", None]
    [step] = shown["steps"]
    assert step["kind"] == "gather"
    text = cli("show", job.id).out
    assert f"until batch {step['batch']} has ended: 0 of 2 completed" in text
    assert f"all  gather  waiting, batch {step['batch']}" in text and "9000-" not in text and "8999-" not in text
    halve.using(run_after=60).enqueue(2)
    assert cli("status", "--json").json["counts"]["suspended"] == 1
    listed = cli("jobs", "--state", "suspended").out
    assert "suspended" in listed and "scheduled" not in listed
    assert cli("jobs", "--state", "suspended", "--json").json[0]["run_after"] is None
