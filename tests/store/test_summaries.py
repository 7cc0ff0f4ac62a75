import queueops
from queueops.models import Rollup
from queueops.queries import counts
from queueops.store import rollups
from tests.store.puppet import Puppet, at_once, report
from tests.support.shop.tasks import echo, fail


def test_rollups_from_several_workers_add_up(database):
    queueops.enqueue_many([echo.prepare()] * 3 + [fail.prepare()])
    worker, tally = Puppet(), rollups.Tally()
    reports = map(report, worker.claim(), ["returned", "error", "snoozed", "error"])
    tally.add_settled(worker.cycle(reports=list(reports)).settled)
    assert at_once(*[lambda: rollups.add_now(tally)] * 3) == [None] * 3

    ever = Rollup.objects.filter(span=Rollup.EVER).order_by("task")
    found = list(ever.values_list("task", "completed", "retried", "snoozed", "dead"))
    assert found == [("", 3, 3, 3, 3), ("echo", 3, 3, 3, 0), ("fail", 0, 0, 0, 3)]
    assert sum(ever[0].runs) == sum(ever[0].waits) == 12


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
