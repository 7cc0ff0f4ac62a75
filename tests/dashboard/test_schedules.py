import html
import json
import re

import pytest

import queueops
from queueops.dashboard import schedules as view
from queueops.models import Audit, Job, Schedule, StoredSchedule, Worker
from queueops.rules.schedules.timing import Every
from queueops.rules.secrets.masks import MASKED
from queueops.store.schedules import declared_schedules, schedule_rows
from queueops.testing.schedules import tick
from tests.dashboard.situations import client_with, field, listed, next_link, text
from tests.schedules.rounds import overdue
from tests.schedules.tasks import MIDDLEWARE, digest, sync
from tests.store.puppet import Puppet

LIST, EDIT = "/queue/schedules/", "/queue/schedules/edit/"
SECRET = "sk_live_0123456789"
NEW = {"name": "digest:7", "task": "digest", "kwargs": '{"customer_id": 7}', "cron": "0 9 * * 1"}


def post(client, action, **values):
    return text(client.post(f"{LIST}{action}/", {"next": LIST, **values}, follow=True))


def names(response):
    return [html.unescape(name) for name in re.findall(r'class="row-title wrap"[^>]*>([^<]*)<', response.text)]


def as_shown(client, name):
    """The values that a browser would send back from the edit form."""
    page = client.get(EDIT, {"name": name})
    assert SECRET not in page.text and "in-the-meta" not in page.text
    inputs = re.findall(r'<input type="(?:text|number|hidden)" name="(\w+)" value="([^"]*)"', page.text)
    chosen = re.findall(r'<select name="(\w+)".*?value="([^"]*)" selected', page.text, re.S)
    typed = re.findall(r'<textarea name="(kwargs)".*?>(.*?)</textarea>', page.text, re.S)
    return {key: html.unescape(value) for key, value in [*inputs, *chosen, *typed] if key != "name"}


def save(client, name, values):
    return text(client.post(f"{EDIT}?name={name}", values, follow=True))


def test_a_schedule_is_previewed_in_its_own_zone_then_created_edited_and_deleted(database, operator):
    preview = post(operator, "edit", cron="0 9 * * 1", timezone="Asia/Tokyo", preview=1)
    assert len(re.findall(r"Mon \d\d \w+ \d{4}, 09:00:00 JST", preview)) == 3 and "required" not in preview
    assert "Created digest:7. Its next run is on Mon" in post(operator, "edit", **NEW, timezone="Asia/Tokyo")
    assert "digest(customer_id=7) At 09:00 on Monday · Asia/Tokyo" in text(operator.get(LIST))
    assert "stored already" in post(operator, "edit", **NEW)

    shown = as_shown(operator, "digest:7")
    assert "Nothing in digest:7 was changed" in save(operator, "digest:7", shown)
    interval = shown | {"cron": "", "every": 90, "priority": 3}
    assert "An interval has none" in save(operator, "digest:7", interval)
    assert "Saved digest:7" in save(operator, "digest:7", interval | {"timezone": ""})
    assert "has been changed since" in save(operator, "digest:7", shown | {"queue": "stale"})
    assert "has been changed since" in post(operator, "delete", name="digest:7", revision=shown["seen"])
    assert "has been changed since" in post(operator, "run", name="digest:7", revision=shown["seen"])
    assert StoredSchedule.objects.values_list("every", "timezone", "priority", "queue").get() == (90, None, 3, None)

    revision = field(operator.get(LIST), "revision")
    assert "Deleted the schedule" in post(operator, "delete", name="digest:7", revision=revision, note="left")
    assert "deleted meanwhile" in save(operator, "digest:7", shown | {"queue": "gone"})
    assert list(Audit.objects.order_by("id").values_list("actor", "action", "target")) == [
        ("olga", f"schedule_{action}", "digest:7") for action in ("added", "changed", "removed")
    ]


def test_a_bad_form_says_what_is_wrong_and_keeps_what_was_typed(operator):
    for wrong, said in [
        ({"cron": ""}, "Say when it runs"),
        ({"cron": "61 * * * *"}, "is not valid"),
        ({"every": "30"}, "only one of them"),
        ({"cron": "", "every": "1e300"}, "at most 100 years"),
        ({"timezone": "../etc"}, "is unknown"),
        ({"task": "nobody"}, "has a task named nobody"),
        ({"task": "echo"}, "do not fit echo"),
        ({"kwargs": "[7]"}, "must be a JSON object"),
        ({"kwargs": '{"customer_id": NaN}'}, "JSON cannot carry"),
        ({"args": "7"}, "must be a JSON list"),
        ({"note": "x" * 2001}, "at most 2000"),
    ]:
        page = operator.post(EDIT, NEW | wrong)
        assert said in text(page) and field(page, "name") == "digest:7", wrong
    assert not StoredSchedule.objects.exists()
    assert operator.get(EDIT, {"name": "nobody"}).status_code == 404


@pytest.mark.parametrize("permissions", [["operate_job"], ["view_job", "add_job"]])
def test_creating_and_editing_need_the_permissions_to_operate_and_to_enqueue(db, permissions):
    queueops.schedule("old", digest.prepare(), every=60)
    client = client_with(*permissions)
    assert (client.get(EDIT).status_code, client.post(EDIT, NEW).status_code) == (403, 403)
    assert EDIT not in client.get(LIST).text and StoredSchedule.objects.count() == 1


def test_an_edit_keeps_the_secrets_and_the_meta_that_it_does_not_show(operator):
    request = sync.using(meta={"token": "in-the-meta"}).prepare("acme", SECRET, url=f"/in?for={SECRET}")
    queueops.schedule("sync", request, every=60)
    assert SECRET not in operator.get(LIST).text + operator.get("/queue/task/?name=sync").text
    assert names(operator.get(LIST, {"q": "sk_live"})) == []
    shown = as_shown(operator, "sync")
    for edit, said in [
        ({"args": json.dumps([MASKED, "acme"])}, "cannot be put back"),
        ({"args": '["acme", "another-key"]'}, "would uncover a secret"),
        ({"args": '["acme", "another-key"]', "kwargs": json.dumps({"accounts": MASKED})}, "cannot be put back"),
        ({"args": json.dumps(["acme", MASKED[:5]])}, "cannot be put back"),
        ({"args": json.dumps(["acme", MASKED[:1]])}, "cannot be put back"),
        ({"task": "digest"}, "not handed on to another task"),
    ]:
        answer = save(operator, "sync", shown | edit)
        assert said in answer and SECRET not in answer
    assert "Saved" in save(operator, "sync", shown | {"args": json.dumps(["globex", MASKED])})
    job = tick("sync")
    assert (job.args, job.kwargs, job.meta) == (
        ["globex", SECRET],
        {"url": f"/in?for={SECRET}"},
        {"token": "in-the-meta"},
    )
    assert SECRET not in operator.get("/queue/audit/").text


@pytest.mark.parametrize("which", ["name", "task"])
def test_a_schedule_is_paused_run_by_hand_and_resumed_apart_from_its_namesake(operator, which):
    queueops.schedule("echo", digest.prepare(7), every=60)
    declared_schedules.declare({"echo": Every(60)})
    it = {which: "echo"}
    assert re.search("Paused by olga .*: outage", post(operator, "pause", **it, note="outage"))
    assert Schedule.objects.get(paused_by="olga").stored == (which == "name")
    assert "already paused by olga (outage)" in post(operator, "pause", **it)
    assert "Enqueued" in post(operator, "run", **it, seen=0, note="once")
    job = Job.objects.get()
    assert job.task == ("digest" if which == "name" else "echo")
    assert "By hand, from the schedule echo. once" in text(operator.get(f"/queue/jobs/{job.id}/"))
    assert "paused anew" in post(operator, "resume", **it, seen=1)
    assert "Paused by" not in post(operator, "resume", **it)
    assert "is not paused" in post(operator, "resume", **it)
    assert "is declared in the code" in post(operator, "delete", task="echo")


def test_a_run_by_hand_passes_through_middleware_outside_the_transaction(operator, settings):
    queueops.schedule("good", digest.prepare(), every=60)
    queueops.schedule("bad", digest.using(meta={"suspended": True, "api_key": SECRET}).prepare(), every=60)
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    assert f"tenant is suspended, {MASKED}" in post(operator, "run", name="bad", form_id="1")
    post(operator, "run", name="good", form_id="2")
    assert Job.objects.get().meta["in_transaction"] is False


def test_a_task_that_only_the_workers_have_can_be_scheduled_and_run(operator):
    Puppet()
    Worker.objects.update(declares={"remote": {"queue_name": "far"}}, declares_digest="has-remote")
    post(operator, "edit", **NEW | {"task": "remote"})
    post(operator, "run", name="digest:7")
    assert (StoredSchedule.objects.get().queue, Job.objects.get().queue) == (None, "far")
    assert "No running worker has" not in text(operator.get(LIST))
    Worker.objects.update(declares={}, declares_digest="has-nothing")
    assert "No running worker has the task remote" in text(operator.get(LIST))


def test_the_list_is_paged_and_searched_and_points_to_trouble(database, viewer, monkeypatch):
    monkeypatch.setattr(view, "PAGE", 2)
    for name in ("a", "echo", "Ünï 100%", "z"):
        queueops.schedule(name, digest.prepare(), every=60, overlap="skip")
    declared_schedules.declare({"echo": Every(60)})
    schedule_rows.pause("a", stored=True)
    tick("z"), tick("z")
    overdue(120, name="z")
    first = viewer.get(LIST)
    last = viewer.get(next_link(first))
    assert (names(first), names(last), next_link(last)) == (["a", "echo", "echo"], ["z", "Ünï 100%"], None)
    assert "Not every schedule is making its jobs" in text(first)
    assert "skips overlaps Skipped 1 tick because the last job was unfinished" in text(last)
    for filters, found in [
        ({"q": "ECH"}, ["echo", "echo"]),
        ({"q": "Ünï"}, ["Ünï 100%"]),
        ({"q": "%"}, ["Ünï 100%"]),
        ({"show": "paused"}, ["a"]),
        ({"show": "troubled"}, ["z"]),
        ({"show": "declared"}, ["echo"]),
        ({"task": "digest"}, ["a", "echo"]),
        ({"q": "\0"}, []),
    ]:
        assert names(viewer.get(LIST, filters)) == found, filters
    assert names(viewer.get("/queue/task/?name=digest")) == ["a", "echo", "z", "Ünï 100%"]


def test_runs_by_hand_do_not_let_ticks_overlap_a_long_job(database, operator):
    queueops.schedule("slow", digest.prepare(7), every=3600, overlap="skip")
    worker = Puppet()
    tick("slow")
    long = worker.claim_one()
    for _ in range(2):
        post(operator, "run", name="slow")
        assert worker.work() == "completed" and tick("slow") is None
    post(operator, "run", name="slow")
    worker.settle(long, "returned")
    assert tick("slow") is None  # Now it is the one run by hand that is unfinished.
    assert worker.work() == "completed" and tick("slow")


@pytest.mark.parametrize(("every", "after_a_tick"), [(2, "Enqueued"), (3600, "has run since")])
def test_a_tick_makes_the_form_stale_unless_ticks_are_frequent(operator, every, after_a_tick):
    queueops.schedule("digest", digest.prepare(7), every=every)
    first = tick("digest")
    assert after_a_tick in post(operator, "run", name="digest", seen=0)
    post(operator, "run", name="digest")
    assert "has run since" in post(operator, "run", name="digest", seen=first.id)


def test_a_stored_schedule_leads_to_the_jobs_with_its_arguments(operator):
    requests = {"a": digest.prepare(customer_id=7), "b": digest.prepare(customer_id=70)}
    requests |= {"c": sync.prepare("acme", SECRET), "d": sync.prepare("globex", SECRET)}
    for name, request in requests.items():
        queueops.schedule(name, request, every=60)
    jobs = [[tick(name).id] for name in requests]
    links = re.findall(r'class="row-title wrap" href="([^"]*)"', operator.get(LIST).text)
    assert [listed(operator.get(html.unescape(link))) for link in links] == jobs
