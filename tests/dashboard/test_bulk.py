from collections import Counter

import queueops
from queueops.dashboard import bulk
from queueops.models import Audit, Job
from tests.dashboard.situations import client_with, ended, enqueue_many, failed, field, lost_inside, text
from tests.store.puppet import Puppet


def count(client, action="requeue", scope="matching", **query):
    return client.get("/queue/bulk/", {"action": action, "scope": scope, **query})


def confirm(client, page, **data):
    return client.post("/queue/bulk/", {"run": field(page, "run"), **data}, follow=True)


def states():
    return Counter(Job.objects.values_list("state", flat=True))


def test_the_count_comes_first_and_jobs_that_match_later_are_left_alone(database, operator):
    failed(3)
    failed(error=OSError("another cause"))
    page = count(operator, state="dead", cause=Job.objects.order_by("id")[0].cause)
    assert "Requeue 3 jobs?" in text(page)
    assert states() == {"dead": 4}
    (later,) = failed()
    assert "3 jobs requeued Done. Nothing was skipped." in text(confirm(operator, page, note="mended"))
    assert states() == {"ready": 3, "dead": 2}
    assert Job.objects.get(id=later).state == "dead"
    assert list(Audit.objects.values_list("actor", "action", "note")) == [("olga", "requeue", "mended")]


def test_a_selection_reports_what_was_skipped_and_why(operator):
    sound, damaged, gone, moved, died_again = failed(5)
    quarantined = ended("permanent").id
    page = count(operator, scope="selected", id=[sound, damaged, gone, moved, died_again, quarantined])
    assert "1 of them will be skipped" in text(page)
    Job.objects.filter(id=damaged).update(payload="[[")
    Job.objects.filter(id=gone).delete()
    queueops.cancel(moved)
    queueops.requeue(died_again)
    Puppet().work("error")
    account = text(confirm(operator, page))
    assert "2 jobs requeued" in account
    for reason in ("no longer exists", "is cancelled", "changed after it was counted", "is quarantined"):
        assert f"Skipped 1, as it {reason}" in account
    assert states() == {"ready": 2, "cancelled": 1, "dead": 1, "quarantined": 1}


def test_try_five_first_stops_and_then_goes_on_without_repeating_them(operator):
    failed(12)
    trial = confirm(operator, count(operator), trial=1, note="careful")
    assert "7 of the 12 counted have not been touched" in text(trial)
    assert states() == {"ready": 5, "dead": 7}
    worker = Puppet()
    for _ in range(5):
        worker.work("error")
    assert "12 jobs requeued" in text(confirm(operator, trial))
    assert states() == {"ready": 7, "dead": 5}
    assert set(Audit.objects.values_list("note", flat=True)) == {"careful"}


def test_long_work_goes_in_batches_with_progress_and_is_spread_evenly(operator, monkeypatch):
    monkeypatch.setattr(bulk, "REQUEST_SECONDS", 0)
    monkeypatch.setattr(bulk, "BULK_BATCH", 4)
    failed(10)
    first = confirm(operator, count(operator, since="1h"), note="", minutes=10)
    assert "4 jobs requeued so far, 6 to go" in text(first)
    second = confirm(operator, first)
    assert "10 jobs requeued" in text(confirm(operator, second))
    delays = sorted((job.run_after - job.changed_at).total_seconds() for job in Job.objects.all())
    assert delays == [60 * n for n in range(10)]


def test_sending_a_confirmation_twice_acts_once(operator):
    failed(3)
    page = count(operator)
    confirm(operator, page)
    Puppet().work("error")
    assert "0 jobs requeued Skipped 3, as each changed after it was counted" in text(confirm(operator, page))
    assert states() == {"ready": 2, "dead": 1}


def test_no_bulk_action_on_another_page_touches_a_quarantined_job(operator):
    quarantined = ended("permanent").id
    failed(2)
    enqueue_many(1)
    assert "Nothing to do" in text(count(operator, state="quarantined"))
    assert "Nothing to do" in text(count(operator, "complete"))
    confirm(operator, count(operator, "complete", "selected", id=quarantined))
    confirm(operator, count(operator))
    confirm(operator, count(operator, "cancel"))
    assert states() == {"quarantined": 1, "cancelled": 3}


def test_the_quarantine_page_needs_a_note_and_skips_open_steps(operator):
    lost_inside("charge")
    ended("permanent")
    failed()
    page = count(operator, quarantine=1)
    assert "needs a note" in text(confirm(operator, page, note=""))
    assert "Skipped 1, as it has an open step" in text(confirm(operator, page, note="fixed the card"))
    assert states() == {"quarantined": 1, "ready": 1, "dead": 1}


def test_a_run_belongs_to_the_operator_who_saw_its_count(operator):
    failed()
    other = client_with("view_job", "operate_job", name="otto")
    assert "somebody else's" in text(confirm(other, count(operator)))
    assert states() == {"dead": 1}
