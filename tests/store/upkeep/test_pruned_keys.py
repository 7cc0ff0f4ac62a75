"""What pruning leaves behind: keys, and the jobs that a failure hook has yet to read."""

import json

import pytest

import queueops
from queueops.models import Job, Key
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.flow.tasks import HOUR, pass_time
from tests.store.puppet import ago
from tests.support.shop.tasks import echo

charge = echo.using(key="charge:42")


@queueops.task(queue_name="hooks", max_attempts=1)
def tell(job_id):
    return Job.objects.get(id=job_id).state


@queueops.task(on_failure=tell, expires=HOUR)
def send_code():
    pass


def completed_and_pruned(task=charge):
    job = task.enqueue(42)
    run_jobs()
    assert sum(prune.prune(0)) == 1
    return job


def test_a_key_makes_no_second_job_after_its_job_was_pruned(database):
    first = completed_and_pruned()
    again = charge.enqueue(value=42)
    assert queueops.enqueue_many([charge.prepare(42)]) == [first.id]
    assert not Job.objects.exists()
    again.refresh_from_db()
    assert (again.id, again.state, again.pruned, again.key) == (first.id, "completed", True, "charge:42")
    assert again.finished_at >= first.enqueued_at and "pruned" in str(again.result)
    with pytest.raises(Job.DoesNotExist, match=r"completed.*pruned"):
        again.get_result()
    with pytest.raises(queueops.IdempotencyConflict, match="payload"):
        charge.enqueue(43)


def test_the_key_of_a_cancelled_job_does_not_say_that_it_completed(database):
    queueops.cancel(charge.enqueue(42).id)
    list(prune.prune(0))
    again = charge.enqueue(42)
    assert (again.state, again.result, Job.objects.count()) == ("cancelled", None, 0)
    with pytest.raises(queueops.JobFailed, match=r"cancelled.*pruned"):
        again.get_result()


def test_a_pruned_key_is_not_mistaken_for_a_job_that_has_been_given_its_id(database):
    completed_and_pruned()
    other = echo.enqueue("other")
    Key.objects.update(job_id=other.id)
    queueops.cancel(other.id)
    assert (charge.enqueue(42).state, charge.enqueue(42).args) == ("completed", [42])
    list(prune.prune(0))
    assert charge.enqueue(42).state == "completed"


def test_keep_keys_frees_a_key_that_long_after_its_job_has_finished(database, settings):
    settings.QUEUEOPS = {"KEEP_KEYS": HOUR}
    first = completed_and_pruned()
    waiting = echo.using(key="waiting").enqueue()
    assert charge.enqueue(42).id == first.id
    Key.objects.exclude(finished_at=None).update(finished_at=ago(2 * HOUR))
    list(prune.prune(0))
    assert Key.objects.get().job_id == waiting.id
    assert charge.enqueue(42).state == "ready"


def test_the_command_and_the_form_say_that_the_keys_job_was_pruned(sqlite, admin_client):
    first = completed_and_pruned()
    command = ("enqueue", "echo", '{"value": 42}', "--key", "charge:42")
    said = f"Job {first.id} had that key. It was completed, and has been pruned. Nothing was added."
    assert said in cli(*command).out
    assert json.loads(cli(*command, "--json").out)["pruned"] is True
    form = {"task": "echo", "kwargs": '{"value": 42}', "key": "charge:42"}
    page = admin_client.post("/queue/enqueue/", form, follow=True).text
    assert said in page and f"/queue/jobs/{first.id}/" not in page


@pytest.mark.parametrize("hook_state", ["ready", "dead"])
def test_a_job_is_kept_until_its_failure_hook_has_finished(database, hook_state):
    job = send_code.enqueue()
    pass_time(HOUR)
    run_jobs(queues=["default"])
    hook = Job.objects.filter(hook_of=job.id)
    hook.update(state=hook_state, reason="error")
    assert (prune.count(0), sum(prune.prune(0))) == (0, 0)
    hook.update(state="ready")
    assert [each.result for each in run_jobs()] == ["cancelled"]
    assert sum(prune.prune(0)) == 2
