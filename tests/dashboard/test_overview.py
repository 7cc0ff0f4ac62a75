import html
import json
import re

import queueops
from queueops.models import Cause, Job, Schedule, Worker
from queueops.queries.figures import counts
from queueops.rules.schedules.cron import Cron
from queueops.store.schedules import declared_schedules
from tests.dashboard.situations import claimed, ended, enqueue_many, failed, text
from tests.store.puppet import Puppet, ago, expire, recover, report


def problems(client):
    found = re.findall(r'class="row-title cover wrap" href="([^"#?]*)[^>]*>([^<]*)<', client.get("/queue/").text)
    return {title: link.removeprefix("/queue/") for link, title in found}


def test_a_healthy_queue_is_all_clear(viewer):
    ended("returned")
    queueops.enqueue("echo")
    assert "All clear Nothing needs attention. 1 live worker." in text(viewer.get("/queue/"))


def test_each_kind_of_trouble_links_to_its_fix(viewer):
    ended("permanent")
    failed(2, ConnectionError("down"))
    failed(1, TimeoutError("slow"), max_attempts=3)
    worker, claim = claimed(queue="slow")
    expire(claim)
    Worker.objects.filter(id=worker.id).update(expires_at=ago(1))
    Worker.objects.update(queues=["failing"])
    queueops.enqueue("echo", queue_name="mail")
    queueops.enqueue("echo", queue_name="news")
    queueops.pause("news", reason="wrong draft")
    declared_schedules.declare({"nightly": Cron("0 3 * * *", "UTC")})
    Schedule.objects.update(next_at=ago(600))
    assert problems(viewer) == {
        "No live worker serves mail": "workers/",
        "1 job in quarantine": "quarantine/",
        "1 expired lease": "leases/",
        "Worker on-slow is silent": "workers/",
        "New failure: ConnectionError in echo": "dead/",
        "New failure: TimeoutError in echo": "retrying/",
        "Missed schedule: nightly": "schedules/",
        "Queue news is paused": "queues/",
    }


def test_a_long_wait_is_a_problem_for_as_long_as_it_lasts(viewer, settings):
    Puppet()
    enqueue_many(3)
    Job.objects.update(changed_at=ago(45 * 60))
    assert problems(viewer) == {"Jobs wait too long in default": "leases/"}
    assert "3 jobs waiting, the oldest for 45 min" in text(viewer.get("/queue/"))
    for most in (3600, None):
        settings.QUEUEOPS = {"MAX_WAIT": most}
        assert problems(viewer) == {}


def test_an_old_cause_is_no_longer_news_but_its_dead_letters_still_count(viewer):
    failed(3)
    Cause.objects.update(first_seen=ago(7200))
    Job.objects.update(changed_at=ago(7200))
    assert problems(viewer) == {"3 dead letters": "dead/"}


def test_a_scheduled_job_that_fell_due_with_no_worker_needs_attention(viewer):
    queueops.enqueue("echo", run_after=3600)
    assert problems(viewer) == {}
    Job.objects.update(run_after=ago(60))
    assert problems(viewer) == {"No live worker serves default": "workers/"}


def test_a_death_is_still_reported_after_recovery_has_removed_the_worker(viewer):
    Puppet()
    recover("dead")
    assert problems(viewer) == {"1 worker died or vanished": "workers/"}


def test_the_charts_put_each_outcome_in_its_bucket(viewer):
    failed(3)
    ended("returned")
    for period, buckets in {"1h": 60, "24h": 24, "7d": 42}.items():
        charts = re.findall(r'data-chart="([^"]*)"', viewer.get("/queue/", {"period": period}).text)
        outcomes, _, runs = (json.loads(html.unescape(chart)) for chart in charts)
        assert len(outcomes["labels"]) == buckets
        assert [sum(series[-2:]) for series in outcomes["series"]] == [1, 0, 0, 3]
        assert [sum(series) for series in outcomes["series"]] == [1, 0, 0, 3]
        assert 0.1 < max(filter(None, runs["series"][1])) <= 0.2


def test_the_last_attempts_of_a_killed_worker_count_though_no_worker_is_left(database, viewer):
    enqueue_many(50)
    worker = Puppet()
    worker.cycle(reports=[report(claim) for claim in worker.claim(50)])
    Worker.objects.update(expires_at=ago(1))
    assert "Completed 50 " in text(viewer.get("/queue/"))


def test_due_jobs_that_no_worker_has_made_ready_are_backlog_in_every_queue(database, viewer, monkeypatch):
    monkeypatch.setattr(counts, "CAP", 200)
    for queue, count, seconds in (("mail", 250, 1200), ("news", 3, 600)):
        Job.objects.filter(id__in=enqueue_many(count, queue_name=queue, run_after=3600)).update(run_after=ago(seconds))
    for path, said in {"": "news 3 10 min not draining", "queues/": "Backlog 3 Oldest wait 10 min"}.items():
        assert said in text(viewer.get(f"/queue/{path}"))
    assert "mail 200+ 20 min not draining" in text(viewer.get("/queue/"))


def test_a_job_that_runs_far_longer_than_its_task_usually_does_is_pointed_out(viewer):
    claimed()
    Job.objects.update(changed_at=ago(11))
    failed(9)
    assert "Far slower" not in text(viewer.get("/queue/leases/"))
    failed(1)
    assert "Far slower than usual: 95% of this task's runs take under 198 ms." in text(viewer.get("/queue/leases/"))


def test_the_tables_show_backlog_oldest_wait_drain_and_failure_rate(viewer):
    failed(1, queue="mail")
    for _ in range(3):
        ended("returned", queue="mail")
    enqueue_many(40, queue_name="mail")
    enqueue_many(2, "idle", queue_name="other")
    Job.objects.filter(state="ready").update(changed_at=ago(600))
    page = text(viewer.get("/queue/"))
    assert re.search(r"mail 40 10 min about \d+ (s|min)( \d+ s)? 3 1 25%", page)
    assert "idle 2 10 min not draining" in page
    Puppet()  # It serves every queue, but nothing has left this one.
    enqueue_many(1, queue_name="other")
    assert "echo 41 10 min not draining" in text(viewer.get("/queue/"))


def test_a_backlog_beyond_the_cap_is_shown_as_at_least(viewer, monkeypatch):
    monkeypatch.setattr(counts, "BUDGET", 2000)
    enqueue_many(1500)
    assert "Backlog now 1,500 " in text(viewer.get("/queue/"))
    enqueue_many(600)
    assert "Backlog now 2,000+ " in text(viewer.get("/queue/"))


def test_running_jobs_are_counted_beyond_the_cap(viewer, monkeypatch):
    monkeypatch.setattr(counts, "BUDGET", 100)
    enqueue_many(101)
    Puppet().claim(101)
    assert "Running now 101 " in text(viewer.get("/queue/"))
    assert "Running 101 " in text(viewer.get("/queue/queues/"))


def test_each_group_of_jobs_is_counted_on_its_own_and_large_ones_get_what_small_ones_leave(database):
    sizes = {("a", "x"): 1, ("a", "y"): 250, ("b", "x"): 2, ("B", "z"): 3}
    for (queue, task), size in sizes.items():
        enqueue_many(size, task, queue_name=queue)
    for budget, largest in ((400, (250, False)), (250, (200, True))):
        groups = {
            (each.group.queue, each.group.task): each for each in counts.by_group(["ready", "dead"], budget=budget)
        }
        assert {names: group.count for names, group in groups.items()} == sizes | {("a", "y"): largest[0]}
        assert groups["a", "y"].capped == largest[1]
