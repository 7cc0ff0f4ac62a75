import threading
from collections import Counter

import pytest

import queueops
from queueops.dashboard import bulk_choice, bulk_runner
from queueops.fields import to_micros
from queueops.models import Audit, BulkAction, Job
from queueops.queries.jobs import causes
from queueops.rules.states import State
from queueops.store import db
from queueops.store.operator import bulk_actions
from queueops.store.upkeep import backup
from queueops.templatetags.queueops import exact
from tests.dashboard.situations import claimed, client_with, ended, enqueue_many, failed, field, lost_inside, text
from tests.store.puppet import Puppet, ago, report
from tests.support.waiting import wait_until


def count(client, action="requeue", scope="matching", **query):
    return client.get("/queue/bulk/", {"action": action, "scope": scope, **query})


def confirm(client, page, **data):
    return client.post("/queue/bulk/", {"run": field(page, "run"), **data}, follow=True)


def press(client, button, **data):
    return text(client.post(f"{page_of_action()}{button}/", {"next": page_of_action(), **data}, follow=True))


def page_of_action():
    return f"/queue/bulk/{BulkAction.objects.latest('id').pk}/"


def threads_end():
    wait_until(lambda: not any(thread.name.startswith("queueops-bulk") for thread in threading.enumerate()))


@pytest.fixture
def unattended(monkeypatch):
    """The web process gets no further with an action than to begin it. Batches are of four."""
    monkeypatch.setattr(bulk_actions, "PART_SIZE", 4)
    monkeypatch.setattr(bulk_runner, "REQUEST_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(bulk_runner, "_in_background", lambda bulk_id: None)
        yield patch


def states():
    return Counter(Job.objects.values_list("state", flat=True))


def test_the_count_comes_first_and_jobs_that_match_later_are_left_alone(database, operator):
    failed(3)
    failed(error=OSError("another cause"))
    page = count(operator, state="dead", cause=Job.objects.order_by("id")[0].cause)
    assert "Requeue 3 jobs?" in text(page)
    assert states() == {"dead": 4}
    (later,) = failed()
    assert "3 jobs requeued Requeue 3 jobs finished Done. Nothing was skipped." in text(
        confirm(operator, page, note="mended")
    )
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
    assert "12 jobs requeued" in press(operator, "resume", seen=field(trial, "seen"))
    assert states() == {"ready": 7, "dead": 5}
    assert set(Audit.objects.values_list("note", flat=True)) == {"careful"}


@pytest.mark.parametrize(
    ("endings", "verdict"),
    [
        (["error"] * 5, "All 5 failed again."),
        (["error", "returned"], "1 of the 5 failed again, and 1 completed."),
        (["returned"], "1 of the 5 completed so far."),
        (["returned"] * 5, "All 5 completed."),
    ],
)
@pytest.mark.parametrize(("action", "attempts"), [("requeue", 1), ("run_now", 3)])
def test_a_trial_says_how_it_went_and_only_a_good_one_urges_going_on(operator, action, attempts, endings, verdict):
    failed(7, max_attempts=attempts)
    confirm(operator, count(operator, action), trial=1)
    worker = Puppet()
    worker.cycle(reports=[report(claim, ending) for claim, ending in zip(worker.claim(5), endings, strict=False)])
    page = operator.get(page_of_action())
    assert verdict in text(page)
    assert ("button primary" in page.text) == (verdict == "All 5 completed.")


def test_a_count_points_to_an_action_that_is_unfinished_or_just_done_on_the_same_jobs(operator):
    failed(7)
    confirm(operator, count(operator, task="echo"), trial=1)
    again = count(operator)
    assert "5 jobs requeued, and 2 not yet touched" in text(again)
    assert f'href="{page_of_action()}">Go on from its page' in again.text
    assert "already began" not in text(count(operator, scope="selected", id=failed(queue="other")))
    press(operator, "resume")
    Puppet().work("error")
    assert "7 jobs requeued. See how they did" in text(count(operator))
    BulkAction.objects.update(advanced_at=ago(3600))
    assert "already began" not in text(count(operator))


def test_long_work_goes_on_with_no_tab_and_no_worker_and_is_spread_evenly(database, operator, monkeypatch):
    monkeypatch.setattr(bulk_runner, "REQUEST_SECONDS", 0)
    monkeypatch.setattr(bulk_actions, "PART_SIZE", 4)
    monkeypatch.setattr(bulk_choice, "_IDS_AT_ONCE", 3)
    failed(10)
    operator.post("/queue/bulk/", {"run": field(count(operator, since="1h"), "run"), "minutes": 10})
    threads_end()
    delays = sorted(round((job.run_after - job.changed_at).total_seconds()) for job in Job.objects.all())
    assert delays == [60 * n for n in range(10)]
    assert "olga requeue 10 jobs (since: 1h) 10 jobs requeued falling due" in text(operator.get("/queue/audit/"))
    assert Audit.objects.count() == 1


def test_a_spread_is_not_done_until_its_last_job_is_due_and_a_stop_says_what_still_runs(operator, unattended):
    failed(6)
    confirm(operator, count(operator), minutes=60)
    bulk_actions.advance(record := BulkAction.objects.get().pk)
    stopped = press(operator, "stop")
    assert "Those already scheduled will still run." in stopped
    assert "stopping does not hold them. To hold them, pause their queue" in stopped
    press(operator, "resume")
    bulk_actions.advance(record)
    last_due = BulkAction.objects.get().last_due
    assert abs(last_due - Job.objects.latest("run_after").run_after).total_seconds() < 5
    account = text(operator.get(page_of_action()))
    assert f"falling due The jobs that it has scheduled fall due until {exact(last_due)}" in account
    assert "Done." not in account
    BulkAction.objects.update(last_due=ago(1))
    assert "finished Done." in text(operator.get(page_of_action()))


def test_an_action_is_stopped_and_resumed_and_a_stale_form_undoes_no_later_stop(operator, unattended):
    failed(10)
    assert "0 jobs requeued so far" in text(confirm(operator, count(operator)))
    bulk_actions.advance(record := BulkAction.objects.get().pk)
    assert "Stopped: 4 jobs requeued, and 6 not touched" in press(operator, "stop", note="too fast")
    assert bulk_actions.advance(record) is None
    assert "Stopped By olga" in press(operator, "resume", seen=1)
    bulk_actions.stop(record, actor="ana")
    assert "stopped again since" in press(operator, "resume", seen=1)
    assert states() == {"ready": 4, "dead": 6}


@pytest.mark.parametrize("in_audit", [False, True])
def test_no_page_carries_on_an_action_whose_process_has_gone_but_its_own_says_what_will(
    operator, viewer, unattended, in_audit
):
    failed(5)
    confirm(operator, count(operator))
    assert "Stop" not in text(viewer.get(page_of_action()))
    unattended.undo()
    viewer.get("/queue/audit/" if in_audit else page_of_action())
    threads_end()
    assert states() == {"dead": 5}
    BulkAction.objects.update(advanced_at=ago(60))
    assert "A worker carries it on. If none is running, stop this" in text(viewer.get(page_of_action()))


def test_a_backup_that_was_copied_into_place_is_not_carried_on(sqlite, operator):
    failed(2)
    db.vendor().execute(f"CREATE TABLE {backup.MARK} (taken_at TEXT)")
    try:
        confirm(operator, count(operator))
        threads_end()
    finally:
        db.vendor().execute(f"DROP TABLE {backup.MARK}")
    assert states() == {"dead": 2}


def test_sending_a_confirmation_twice_acts_once_whichever_button_is_pressed(operator):
    failed(12)
    page = count(operator, "cancel", state="dead")
    for buttons in ({"trial": 1}, {"trial": 1}, {}):
        assert "5 jobs discarded" in text(confirm(operator, page, **buttons))
    assert (states(), Audit.objects.count()) == ({"cancelled": 5, "dead": 7}, 1)


def test_a_spread_makes_no_job_later_and_a_trial_runs_at_once(operator):
    ids = failed(9, max_attempts=3)
    Job.objects.filter(id__in=ids[:2]).update(run_after=(soon := ago(-30)))
    confirm(operator, count(operator, "run_now"), minutes=40, trial=1)
    assert states() == {"ready": 5, "scheduled": 4}
    account = press(operator, "resume")
    assert "7 jobs brought forward" in account
    assert "Skipped 2, as each was due before its turn" in account
    assert [to_micros(job.run_after) for job in Job.objects.filter(id__in=ids[:2])] == [soon, soon]


def test_a_running_job_is_reported_as_asked_to_stop_and_not_as_cancelled(operator):
    claimed()
    enqueue_many(2)
    assert "2 jobs cancelled, 1 asked to stop" in text(confirm(operator, count(operator, "cancel")))


def test_the_confirmation_has_the_buttons_word_the_causes_message_and_the_way_back(operator):
    ids = failed(2, OSError("disk full"))
    assert "Discard 2 jobs?" in text(count(operator, "cancel", "selected", id=ids))
    query = {"action": "requeue", "scope": "matching", "cause": causes.groups(State.DEAD, 1)[0].key}
    page = operator.get("/queue/bulk/", query, headers={"Referer": "http://testserver/queue/retrying/?task=echo"})
    assert ": disk full Note" in text(page)
    assert 'href="/queue/retrying/?task=echo">Go back' in page.text
    page = operator.get("/queue/bulk/", query, headers={"Referer": "http://testserver/elsewhere/"})
    assert f'href="/queue/jobs/?cause={query["cause"]}">Go back' in page.text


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
