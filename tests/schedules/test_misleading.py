import pytest

import queueops
from queueops.models import Job, StoredSchedule
from queueops.store import db
from queueops.store.schedules import schedule_rows
from tests.schedules.rounds import one_round, overdue
from tests.support.shop.tasks import echo


def test_a_misleading_expression_is_not_stored(sqlite):
    with pytest.raises(queueops.InvalidJob, match="every=5400"):
        queueops.schedule("uneven", echo.prepare(), cron="*/90 * * * *")
    assert not StoredSchedule.objects.exists()


def test_a_misleading_expression_that_is_stored_already_still_opens_and_fires(database, admin_client):
    queueops.schedule("uneven", echo.prepare(), cron="0 * * * *")
    StoredSchedule.objects.update(cron="*/90 * * * *")
    schedule_rows.pause("uneven", stored=True)
    schedule_rows.resume("uneven", stored=True)
    overdue()
    one_round()
    assert (Job.objects.count(), StoredSchedule.objects.get().next_at > db.now()) == (1, True)
    assert "uneven" in admin_client.get("/queue/schedules/").content.decode()
    assert "every=5400" in admin_client.get("/queue/schedules/edit/?name=uneven").content.decode()
