"""`@task(keep=...)`."""

import json
from datetime import timedelta

import pytest
from django.db import connection

import queueops
from queueops.backend import Backend
from queueops.display.tasks import options_in_words
from queueops.models import Job, Retention, Worker
from queueops.store import workers as registrations
from queueops.store.upkeep import prune
from tests.cli.command import cli
from tests.store.costs import work_done_by
from tests.store.puppet import ago
from tests.support.waiting import wait_until

HOUR, DAY = 3600, 86400
DECLARED = {"brief": {"keep": 60}, "long": {"keep": 30 * DAY}, "for ever": {"keep": None}, "plain": {}}


def register(name, declares):
    digest = f"{hash(json.dumps(declares)) % 10**12}"
    worker = Worker(id=name, host="elsewhere", pid=1, slots=1, declares=declares, declares_digest=digest)
    registrations.register(worker, 300)


def finished(task, seconds_ago, count=1, queue="default", state="completed"):
    ids = queueops.enqueue_many([queueops.get_task(task).using(queue_name=queue).prepare()] * count)
    Job.objects.filter(id__range=(ids[0], ids[-1])).update(state=state, changed_at=ago(seconds_ago))


def left():
    return sorted(Job.objects.values_list("task", flat=True))


@pytest.fixture
def old_jobs(db):
    """The worker that declared their tasks has gone."""
    register("ann", DECLARED)
    registrations.deregister("ann")
    for task in DECLARED:
        finished(task, 10 * DAY)


def test_each_task_is_pruned_by_its_own_time(database, old_jobs, monkeypatch):
    monkeypatch.setattr(prune, "AT_ONCE", 2)
    finished("brief", HOUR, count=5, queue="other", state="cancelled")
    finished("brief", 5)
    finished("long", 31 * DAY)
    assert (prune.count(7 * DAY), sum(prune.prune(7 * DAY))) == (8, 8)
    assert left() == ["brief", "for ever", "long"]


def test_the_command_follows_keep_whatever_age_it_is_given(database, old_jobs):
    assert "2 jobs that finished" in (said := cli("prune", "--older-than", "1s").out)
    assert "or as their own keep says for 3 tasks" in said
    assert left() == ["for ever", "long"]


def test_keep_holds_where_all_other_jobs_are_kept_for_ever(old_jobs, settings):
    settings.QUEUEOPS = {"KEEP_COMPLETED": None}
    assert cli("prune", "--json").json == {"matched": 1, "deleted": 1}
    assert left() == ["for ever", "long", "plain"]


def test_the_command_follows_a_keep_that_no_worker_has_recorded_yet(db, own_registry):
    queueops.task(name="new", keep=None)(lambda: None)
    finished("new", 10 * DAY)
    assert cli("prune", "--json").json["deleted"] == 0


def test_during_a_deploy_the_longer_time_holds_and_afterwards_the_new_one(database):
    register("old", {"task": {"keep": None}})
    finished("task", 10 * DAY)
    bookmark = prune.Bookmark()
    register("shorter", {"task": {"keep": 60}})
    register("without", {"task": {}})
    assert sum(prune.prune(7 * DAY, bookmark)) == 0
    registrations.deregister("old")
    registrations.deregister("shorter")
    assert (sum(prune.prune(7 * DAY, bookmark)), Retention.objects.count()) == (1, 0)


@pytest.mark.parametrize("keep_completed", [7 * DAY, None])
def test_during_a_deploy_a_version_without_keep_counts_with_the_time_of_all_other_jobs(db, settings, keep_completed):
    settings.QUEUEOPS = {"KEEP_COMPLETED": keep_completed}
    register("old", {"task": {}})
    register("new", {"task": {"keep": 60}})
    finished("task", DAY)
    assert sum(prune.prune(keep_completed)) == 0
    registrations.deregister("old")
    assert sum(prune.prune(keep_completed)) == 1


def test_a_short_keep_does_not_read_the_jobs_of_other_tasks(database):
    register("ann", DECLARED)
    if database.name == "postgresql":  # Bloated indexes and stale statistics make the index by time look cheaper.
        finished("kept.briefly", 1, count=3000)
        connection.cursor().execute(
            "UPDATE queueops_job SET state = 'ready'; ANALYZE queueops_job; DELETE FROM queueops_job"
        )
    few = work_done_by(lambda: list(prune.prune(7 * DAY)))
    finished("plain", HOUR, count=100)
    assert work_done_by(lambda: list(prune.prune(7 * DAY))) < few + 50


@pytest.mark.slow_on_servers
@pytest.mark.parametrize(("setting", "wanted"), [(HOUR, ["kept.for_ever"]), (None, ["kept.for_ever", "plain"])])
def test_keep_holds_for_a_worker_that_lacks_the_tasks_after_the_one_that_had_them_has_gone(
    database, workers, setting, wanted
):
    workers.burst(tasks=["tests.endings.kept"])
    finished("kept.briefly", 120)
    finished("kept.for_ever", 11 * DAY)
    finished("plain", 10 * DAY)
    workers.start(KEEP_COMPLETED=setting)
    wait_until(lambda: left() == wanted)


def test_keep_is_checked_and_explained_also_as_an_option_of_a_backend():
    def explained(keep):
        options = Backend("default", {"OPTIONS": {"keep": keep}}).options_for("any")
        return options_in_words(queueops.Task(None, options).declared_options())["Kept"]

    assert "never pruned" in explained(None)
    assert "pruned after 2" in explained(timedelta(days=2))
    for wrong in (-1, "1d", True):
        with pytest.raises(queueops.InvalidJob, match="keep must be"):
            queueops.Task(None, {"name": "any", "keep": wrong})
