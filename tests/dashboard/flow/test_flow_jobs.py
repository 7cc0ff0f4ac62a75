"""What the page of a job, the command line and the admin say about lines, rates, merges and expiry."""

import re

import pytest
from django.db.models import F

import queueops
from queueops import registry
from queueops.declare import Task
from queueops.display.flow import ordinal
from queueops.models import Audit, Event, Job, RateUse, Timer
from queueops.queries.flow import lines, rates
from queueops.queries.jobs import events
from queueops.store import db, due
from queueops.store.flow import missing_keys
from tests.cli.command import cli
from tests.dashboard.flowing import call, hook, pay, reindex, stalled, why
from tests.dashboard.situations import text
from tests.store.puppet import Puppet, ago, make_due

pytestmark = pytest.mark.slow_on_servers


def test_a_job_in_a_line_names_its_place_and_links_to_the_head(database, viewer, monkeypatch):
    head, _, third = (hook.using(max_attempts=2).enqueue(7) for _ in range(3))
    worker, behind = Puppet(), f"Third in line for 7, behind job {head.id}, which is"
    assert why(viewer, third) == f"{behind} waiting for a worker."
    claim = worker.claim_one()
    assert why(viewer, third) == f"{behind} running."
    worker.settle(claim, "error")
    Job.objects.filter(id=head.id).update(run_after=ago(-3600))
    assert why(viewer, third) == f"{behind} retried in 1 h."
    make_due(head)
    worker.work("error")
    assert why(viewer, third) == f"{behind} dead."
    assert f'<a href="/queue/jobs/{head.id}/">job {head.id}</a>' in viewer.get(f"/queue/jobs/{third.id}/").text
    monkeypatch.setattr(lines, "CAP", 2)
    assert f"At least 2 places back in line for 7, behind job {head.id}" in cli("show", third.id).out


def test_places_are_spelled_as_a_person_would():
    spelled = " ".join(map(ordinal, (2, 10, 11, 21, 22, 113, 1000)))
    assert spelled == "Second Tenth 11th 21st 22nd 113th 1,000th"


def test_a_delayed_or_paused_job_says_that_its_line_is_stalled_too(viewer):
    (head,), _ = stalled(1, behind=0)
    delayed, paused = hook.using(run_after=3600).enqueue("c0"), hook.using(queue_name="mail").enqueue("c0")
    queueops.pause("mail")
    also = f"in line for c0, behind job {head}, which is dead."
    assert why(viewer, delayed) == f"Scheduled to run in 1 h. It is also second {also}"
    assert why(viewer, paused) == f"Waiting: queue mail is paused. It is also third {also}"
    first, second = hook.using(queue_name="mail").enqueue(8), hook.enqueue(8)
    assert why(viewer, second) == f"Second in line for 8, behind job {first.id}, whose queue mail is paused."
    hook.enqueue(9)
    assert why(viewer, hook.using(run_after=3600).enqueue(9)) == "Scheduled to run in 1 h."


def test_a_job_held_by_a_rate_says_when_its_turn_comes(database, viewer, monkeypatch):
    worker = Puppet()
    for _ in range(2):  # The starts were 40 and 20 minutes ago.
        pay.enqueue()
        worker.work()
        RateUse.objects.update(at=F("at") - 1200 * 10**6, until=F("until") - 1200 * 10**6)
    jobs = [pay.enqueue(), pay.using(queue_name="other").enqueue(), pay.using(expires=3600).enqueue()]
    assert worker.claim() == []
    held = "Held by the rate stripe, 2 an hour; starts in"
    assert [why(viewer, job) for job in jobs] == [
        f"{held} about 20 min.",
        f"{held} about 40 min.",
        f"{held} about 1 h 20 min. It expires in 1 h, which is before then.",
    ]
    monkeypatch.setattr(rates, "CAP", 1)
    assert why(viewer, jobs[2]).startswith(f"{held} over ")


def test_lines_rates_and_limits_are_masked_wherever_they_are_shown(viewer, admin_client):
    secret, worker = "tok_live_51Hq8", Puppet()
    _, head, behind = (call.enqueue(token=secret) for _ in range(3))
    worker.work()
    worker.claim()
    assert why(viewer, head).startswith("Held by the rate flowing.call for ••••••, 1 a minute; starts in about")
    held_head = f"job {head.id}, which is held by the rate flowing.call"
    assert why(viewer, behind) == f"Second in line for ••••••, behind {held_head}."
    pages = [viewer.get(f"/queue/jobs/{head.id}/"), admin_client.get(f"/admin/queueops/job/{head.id}/change/")]
    for shown in (*map(text, pages), cli("show", head.id).out):
        assert re.search(
            r"Limit:? +3 at once, on flowing.call.*Line:? +•+\s+Rate:? +1 a minute, on flowing.call for •", shown, re.S
        )
        assert secret not in shown
    held = text(viewer.get("/queue/held/"))
    assert held.count("call for ••••••") == 2
    assert secret not in held
    stored = cli("show", head.id, "--json").json
    assert (stored["line"], stored["rate"]["size"], stored["limit"]["size"]) == ("flowing.call:••••••", 1, 3)
    assert secret not in str([stored["rate"], stored["limit"]])


def test_an_expired_job_says_what_it_was_waiting_for_and_blames_no_person(viewer):
    tried = queueops.get_task("echo").using(expires=3600).enqueue()
    Puppet().work("error")
    untried = pay.using(expires=60).enqueue()
    queueops.pause("default")
    Job.objects.update(expires_at=ago(3600))
    Timer.objects.filter(kind="expiry").update(at=ago(3600))
    assert why(viewer, untried).endswith("is paused. It expired 1 h ago, and will not start.")
    list(due.fire_timers())
    note = "It expired while queue default was paused."
    assert re.fullmatch(rf"Cancelled .*, and never started\. {note}", why(viewer, untried))
    assert re.fullmatch(rf"Dead .*, after an earlier attempt\. {note} A requeue runs .*", why(viewer, tried))
    assert "by expiry" not in text(viewer.get(f"/queue/jobs/{untried.id}/"))
    assert text(viewer.get("/queue/jobs/")).count("default expired") == 2
    assert re.search(f"expired in echo 1 dead letter, .*“{note}”", text(viewer.get("/queue/")))
    queueops.cancel(tried.id, actor="ana")
    assert why(viewer, tried).startswith("Discarded by ana")


def test_a_job_whose_line_is_not_known_says_so_and_why_it_could_not_be_worked_out(viewer):
    job = Task(None, {"name": "flowing.hook"}).enqueue(misspelt=7)
    assert Puppet().claim() == []
    assert why(viewer, job).startswith("Held until a worker has worked out its ordered_by or rate_by")
    assert "Jobs whose line or rate is not known yet" in text(viewer.get("/queue/held/"))
    list(missing_keys.work_out(registry.find))
    assert why(viewer, job).startswith("Dead: its limit, line or rate could not be worked out")
    assert "ordered_by" in text(viewer.get("/queue/dead/"))


def test_merged_enqueues_are_folded_into_runs(database, viewer, admin_client):
    job = reindex.enqueue(1)
    Puppet()
    assert why(viewer, job).startswith("Debounced: it runs in 10 min, unless another enqueue puts that off. It expires")

    def merge(count):
        Event.objects.bulk_create(Event(job=job, at=db.now(), kind="merged") for _ in range(count - 1))
        queueops.enqueue(reindex, {"shop": 1}, actor="ana", note="edited")

    merge(120)
    queueops.run_now(job.id)
    merge(1)
    page = text(viewer.get(f"/queue/jobs/{job.id}/"))
    assert re.search("Enqueued.*Merged 120 later enqueues the last by ana.*run now.*Merged a later enqueue by", page)
    assert "Merged 120 later enqueues: edited" in cli("show", job.id).out
    assert "Merged 120 later enqueues: edited" in admin_client.get(f"/admin/queueops/job/{job.id}/change/").text
    assert [event["count"] for event in cli("show", job.id, "--json").json["events"]] == [1, 120, 1, 1]
    latest = events.read(job.id, 1)
    assert [list(each.merges.values()) for each in (latest, events.read(job.id, 1, latest.earlier))] == [[1], [120]]


def test_an_enqueue_that_was_merged_says_so_and_is_audited(operator):
    first = cli("enqueue", "flowing.reindex", '{"shop": 1}', "--json").json
    assert first["merged"] is False
    said = f"Merged into job {first['id']}, which was already waiting and now has these arguments."
    assert said in cli("enqueue", "flowing.reindex", '{"shop": 1, "version": 1}').out
    form = {"task": "flowing.reindex", "kwargs": '{"shop": 1, "version": 2}', "note": "again"}
    assert said in text(operator.post("/queue/enqueue/", form, follow=True))
    assert Job.objects.get().kwargs["version"] == 2
    notes = Audit.objects.filter(job_id=first["id"]).order_by("id").values_list("note", flat=True)
    assert list(notes) == ["Merged into the waiting job.", "Merged into the waiting job. again"]
    from_file = cli("enqueue", "flowing.reindex", "--file", "-", stdin=b'{"shop": 1}\n{"shop": 2}\n{"shop": 2}\n')
    assert "Stored 3 enqueues of flowing.reindex in 2 jobs." in from_file.out


@pytest.mark.parametrize(
    ("task", "says"),
    [
        ("pay", "At most 2 an hour may start, retries included, across all workers. It shares that with every task"),
        ("call", "for each value of rate_by. Order Jobs with one value of ordered_by run one at a time"),
        (
            "reindex",
            "due 10 min after its latest enqueue, and at most 1 h 40 min after the first. Expiry A job that",
        ),
    ],
)
def test_a_tasks_page_gives_its_flow_control_in_words(viewer, task, says):
    assert says in text(viewer.get("/queue/task/", {"name": f"flowing.{task}"}))
