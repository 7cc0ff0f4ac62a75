"""Whose job it is: how a job gets its tenant, and how a tenant's jobs are found and deleted."""

import uuid

import pytest

import queueops
from queueops.models import Audit, Job
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import client_with, listed, text
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago
from tests.support.shop.tasks import echo

ID = uuid.UUID(int=7)


@queueops.task
def told(job_id):
    pass


@queueops.task(max_attempts=1, on_failure=told)
def failing():
    raise ConnectionError("down")


@queueops.task(takes_context=True)
def parent(context):
    context.gather("children", [echo.prepare("child")])
    echo.enqueue("plain")
    echo.using(tenant="other").enqueue("given")
    echo.using(meta={"tenant": None}).enqueue("nobody's")
    queueops.batch([failing.prepare()], then=echo.prepare("then"), allow_failures=True)


@queueops.task(unique=True)
def unique():
    pass


class Nobody:
    def on_enqueue(self, task, meta):
        meta.setdefault("tenant", None)


def enqueue(tenant, count=1, task=echo, **options):
    return queueops.enqueue_many([task.using(tenant=tenant, **options).prepare()] * count)


@pytest.mark.parametrize(("tenant", "in_meta"), [("acme", "acme"), (42, 42), (0, 0), (ID, str(ID)), ("é ", "é ")])
def test_a_tenant_is_kept_in_meta_and_found_as_text(database, tenant, in_meta):
    job, _ = echo.using(tenant=tenant).enqueue(), echo.using(tenant="É").enqueue()
    assert (job.tenant, job.meta) == (str(tenant), {"tenant": in_meta})
    assert list(Job.objects.filter(tenant=tenant)) == [job] == list(Job.objects.filter(tenant=str(tenant)))


def test_whatever_meta_calls_a_tenant_is_taken_and_stays_apart(database):
    odd = [None, "", {"org": 1}, ["a"], True, 1.5, "x" * 300, "x" * 301, "nul\0"]
    ids = [queueops.enqueue(echo.name, meta={"tenant": each}).id for each in odd]
    stored = list(Job.objects.filter(id__in=ids).order_by("id").values_list("tenant", flat=True))
    assert (stored[:6], len(set(stored[6:]))) == (["", "", '{"org": 1}', '["a"]', "true", "1.5"], 3)
    assert len(run_jobs()) == len(odd)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"tenant": ""}, "non-empty"),
        ({"tenant": "x" * 256}, "over the limit of 255"),
        ({"tenant": True}, "not a bool"),
        ({"tenant": Job()}, "not a Job"),
        ({"tenant": "a", "meta": {"tenant": "b"}}, "differ"),
    ],
)
def test_a_bad_tenant_is_refused(options, said):
    with pytest.raises(queueops.InvalidJob, match=said):
        echo.using(**options)


def test_what_a_job_enqueues_inherits_its_tenant_unless_it_says_otherwise(database):
    parent.using(tenant=42, meta={"private": 1}).enqueue()
    run_jobs()
    found = {str(job.args[0]) if job.args else job.task.rpartition(".")[2]: job for job in Job.objects.all()}
    assert {name: job.tenant for name, job in found.items()} == {
        **dict.fromkeys(["parent", "child", "plain", "failing", "told", "then"], "42"),
        "given": "other",
        "nobody's": "",
    }
    assert found["child"].meta == {"tenant": 42}


def test_a_middleware_that_says_there_is_no_tenant_is_believed(db, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.Nobody"]}
    job = parent.using(tenant="acme").enqueue()
    run_jobs()
    assert list(Job.objects.filter(tenant="acme")) == [job]


@pytest.mark.parametrize(("members", "expected"), [(["a", "a"], "a"), (["a", "b"], ""), (["a", None], ""), ([], "")])
def test_a_then_job_has_the_tenant_that_all_the_members_share(db, members, expected):
    batch = queueops.batch([echo.using(tenant=tenant).prepare() for tenant in members], then=echo.prepare())
    assert Job.objects.get(id=batch.waiter_id).tenant == expected


def test_a_then_job_inherits_though_a_middleware_knew_no_tenant(db, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": [f"{__name__}.Nobody"]}
    batch = queueops.batch([echo.using(tenant="a").prepare()], then=echo.prepare())
    assert Job.objects.get(id=batch.waiter_id).tenant == "a"


@pytest.mark.parametrize("tenant", [42, ID])
def test_a_tenant_is_the_same_for_keys_and_unique_jobs_however_it_is_written(db, tenant):
    for task in (echo.using(key="once"), unique):
        ways = [{"tenant": tenant}, {"tenant": str(tenant)}, {"meta": {"tenant": tenant}}]
        assert len({task.using(**way).enqueue().id for way in ways}) == 1


def test_a_pause_of_a_tenant_without_jobs_asks_whether_it_is_misspelt(db):
    enqueue("acme")
    assert [cli("pause", "--tenant", name).err for name in ("acme", "acme ")] == [
        "",
        "No job has the tenant “acme ”. Is it misspelt?\n",
    ]


def test_a_tenant_with_a_job_in_a_shared_batch_is_deleted_along_with_the_job_that_has_its_result(db):
    batch = queueops.batch([echo.using(tenant=name).prepare() for name in ("gone", "stays")], then=echo.prepare())
    run_jobs()
    assert f"for job {batch.waiter_id}" in cli("delete", "--tenant", "gone", code=4).err
    cli("delete", batch.waiter_id, "--tenant", "gone")
    assert [job.tenant for job in Job.objects.all()] == ["stays"]


def test_finding_a_tenants_jobs_reads_none_of_the_others(database):
    client = client_with("view_job")
    [job_id] = enqueue("quiet")
    enqueue("noisy", 5)

    def find():
        assert [job.id for job in Job.objects.filter(tenant="quiet")] == [job_id]

    def look():
        assert listed(client.get("/queue/jobs/?tenant=quiet&state=ready")) == [job_id]

    alone = work_done_by(find)
    enqueue("noisy", 3000)
    assert work_done_by(find) < alone + 20
    look()  # It lies further back than a search reads in one step.


def test_the_list_and_its_bulk_action_keep_to_the_tenant(db):
    client = client_with("view_job", "operate_job")
    ours = enqueue("a&b <i>", 2)
    enqueue("a&b <i>", queue_name="mail"), enqueue("a", 2)
    asked = {"tenant": "a&b <i>", "queue": "default"}

    page = client.get("/queue/jobs/", asked)
    assert sorted(listed(page)) == ours
    assert b"<i>" not in page.content
    assert "2 jobs" in text(client.get("/queue/bulk/", asked | {"action": "cancel", "scope": "matching"}))
    assert sorted(listed(client.get("/queue/jobs/", asked | {"q": "echo"}))) == ours


def weigh_down():
    enqueue("failing", 2, failing)
    Puppet().work("error"), Puppet("bob").work("error")
    Job.objects.filter(task=told.name).delete()
    Job.objects.filter(id__in=enqueue("patient")).update(changed_at=ago(3600))
    Job.objects.filter(id__in=enqueue("noisy", 2, run_after=60)).update(run_after=ago(60))
    enqueue("noisy", 3), enqueue("noisy", 4, run_after=60), enqueue(None, 9)
    queueops.pause(tenant="noisy", reason="too loud")


def test_the_dashboard_ranks_tenants(database):
    weigh_down()
    said = text(client_with("view_job").get("/queue/tenants/"))
    assert "Largest backlog noisy paused 5 jobs patient 1 job Longest wait for a worker patient 1 h" in said
    assert "Most failures failing 2 jobs" in said
    assert "too loud" in said


def test_the_command_line_ranks_and_filters_by_tenant(db):
    weigh_down()
    ranked = [(each["tenant"], each["backlog"], each["failing"], each["paused"]) for each in as_json("tenants")]
    assert ranked == [("noisy", 5, 0, True), ("patient", 1, 0, False), ("failing", 0, 2, False)]

    cli("enqueue", echo.name, "--tenant", "new")
    for more in ([], ["--search", "echo"]):
        assert [each["tenant"] for each in as_json("jobs", "--tenant", "new", *more)] == ["new"]
    assert as_json("requeue", "--dead", "--tenant", "new")["changed"] == []
    cli("cancel", "--dead", "--tenant", "", code=2)
    assert len(as_json("requeue", "--dead", "--tenant", "failing")["changed"]) == 2


def as_json(*words):
    return cli(*words, "--json").json


def test_deleting_a_tenant_takes_all_its_jobs_and_no_other(database):
    parent.using(tenant="acme").enqueue()
    run_jobs()
    enqueue("acme", 2), enqueue("ACME")
    before = Job.objects.count()
    assert len(as_json("delete", "--tenant", "acme", "--dry-run")["matched"]) == before - 3
    for words in (["--tenant", ""], []):
        cli("delete", *words, code=2)
    cli("delete", "--tenant", "acne", code=3)
    assert Job.objects.count() == before

    cli("delete", "--tenant", "acme")
    assert sorted(Job.objects.values_list("tenant", flat=True)) == ["", "ACME", "other"]
    assert Audit.objects.filter(action="delete").exists()
