import queueops
from queueops.fields import to_micros
from queueops.models import Rollup, Tally
from queueops.queries.figures import counts
from queueops.store import db
from queueops.store.upkeep import prune, rollups
from tests.store.costs import work_done_by
from tests.store.puppet import Puppet, ago, at_once, report
from tests.support.shop.tasks import echo, fail


def add_tallies():
    list(rollups.add_tallies())


def test_each_attempt_is_counted_once_however_many_workers_add_the_tallies(database, monkeypatch):
    monkeypatch.setattr(rollups, "AT_ONCE", 2)
    queueops.enqueue_many([echo.prepare()] * 3 + [fail.prepare()])
    worker = Puppet()
    for each in map(report, worker.claim(), ["returned", "error", "snoozed", "error"]):
        for _ in range(2):  # as after a commit whose answer was lost
            worker.cycle(reports=[each])
    assert at_once(*[add_tallies] * 3) == [None] * 3

    ever = Rollup.objects.filter(span=Rollup.EVER).order_by("task")
    found = list(ever.values_list("task", "completed", "retried", "snoozed", "dead"))
    assert found == [("", 1, 1, 1, 1), ("echo", 1, 1, 1, 0), ("fail", 0, 0, 0, 1)]
    assert sum(ever[0].runs) == sum(ever[0].waits) == 4


def test_an_attempt_counts_in_the_minute_that_it_ended_in_however_late_it_is_added(database):
    echo.enqueue()
    Puppet().work()
    Tally.objects.update(at=(then := ago(1800)))
    add_tallies()
    assert to_micros(Rollup.objects.get(span=Rollup.MINUTE, task="echo").start) == then - then % 60_000_000


def test_a_count_stops_at_its_cap(database):
    worker = Puppet()
    dead = queueops.enqueue_many([fail.prepare()] * 2)
    assert [worker.work("error") for _ in dead] == ["dead", "dead"]
    queueops.enqueue_many([echo.prepare()] * 5 + [echo.using(queue_name="mail").prepare()])

    assert counts.by_state(["ready", "dead", "running"], cap=3) == {"ready": 3, "dead": 2, "running": 0}
    assert [(each.group.queue, each.count) for each in counts.by_group(["ready"], cap=3)] == [
        ("default", 3),
        ("mail", 1),
    ]


def count_one_attempt_in(*queues):
    attempts = [rollups.Counted(queue, "echo", "completed", 0, 0) for queue in queues]
    db.vendor().add(Tally, rollups.tally_of(ago(0), attempts))
    add_tallies()


def test_queues_that_are_no_longer_used_add_nothing_to_the_work_of_counting(database):
    count_one_attempt_in("busy")
    alone = work_done_by(lambda: count_one_attempt_in("busy"))
    count_one_attempt_in(*map(str, range(1000)))
    assert work_done_by(lambda: count_one_attempt_in("busy")) < alone + 100


def test_the_totals_of_a_queue_go_once_it_has_no_job_and_no_chart_shows_it(database, monkeypatch):
    monkeypatch.setattr(prune, "AT_ONCE", 2)
    count_one_attempt_in("gone", "gone too", "has a job", "used last week")
    echo.using(queue_name="has a job").enqueue()
    charted, day = Rollup.objects.exclude(span=Rollup.EVER), 86400 * 1_000_000
    for row in charted:
        days = 7 if row.queue == "used last week" else 9
        charted.filter(id=row.id).update(start=to_micros(row.start) - days * day)
    list(prune.prune_summaries())

    left = Rollup.objects.order_by("span", "queue").values_list("span", "queue", "completed")
    assert list(left) == [(0, "", 4), (0, "has a job", 1), (0, "used last week", 1), (3600, "used last week", 1)]
