import pytest

import queueops
from queueops.models import Batch
from queueops.testing import run_jobs
from tests.support.jobs import fresh


@pytest.fixture
def workflows(db, tmp_path, monkeypatch):
    from queueops.site.demo import workflows

    monkeypatch.setenv("QUEUEOPS_HOME", str(tmp_path))
    monkeypatch.setattr(queueops.Context, "sleep", lambda context, seconds: None)
    return workflows


def test_the_demos_import_is_summarised_and_its_failed_rows_succeed_when_retried(workflows):
    workflows.import_catalogue(rows=11)
    run_jobs(scheduled=True)
    batch = Batch.objects.get()
    assert batch.then.result == "10 rows imported, 1 failed"
    batch.retry()
    run_jobs(scheduled=True)
    assert batch.completed == 11


def test_the_demos_order_waits_for_approval_and_its_check_finds_the_lost_shipment(workflows):
    order, declined = workflows.fulfil_order.enqueue(order_id=7), workflows.fulfil_order.enqueue(order_id=8)
    run_jobs()
    assert fresh(order).suspended and fresh(order).awaits == "approval"
    queueops.send(order.id, "approval", {"by": "ann"})
    queueops.send(declined.id, "approval", False)
    run_jobs(scheduled=True)
    assert fresh(order).result.startswith("parcel-7 was delivered as TRACK-")
    assert {step.kind for step in order.steps.all()} == {"checkpoint", "gather", "run", "receive", None, "suspend"}
    assert fresh(declined).result == "parcel-8 was declined"
