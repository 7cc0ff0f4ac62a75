from datetime import timedelta

import pytest

import queueops
from queueops.rules.text import ERROR_LIMIT, LOG_LIMIT
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo, refuse
from tests.support.waiting import wait_until
from tests.worker import handlers

pytestmark = pytest.mark.slow_on_servers


def test_whatever_is_raised_is_a_failure_and_whatever_is_returned_a_success(database, workers):
    raised = {task.enqueue(name): name for name in handlers.ERRORS for task in (handlers.throw, handlers.athrow)}
    returned = {echo.enqueue(value): value for value in (None, False, 0, 0.0, "", [], {}, "%s\0" * 100_000)}
    returned |= {task.enqueue(): None for task in (handlers.cancel_itself, handlers.report_unpicklable_progress)}
    workers.burst()

    for job, name in raised.items():
        error = fresh(job).error
        assert (where(job), name in error, "handlers.py" in error) == ("dead error", True, True), error
        assert len(error) <= ERROR_LIMIT
    assert "\\x00 \\udcff 😀 %s {0}" in error
    for job, value in returned.items():
        assert (where(job), repr(fresh(job).result)) == ("completed", repr(value))


def test_each_kind_of_ending_leads_to_its_state(database, workers, board):
    unknown = queueops.enqueue("nobody.registered.this", {"order": 7}, priority=100)
    permanent, unstorable, snoozed = refuse.enqueue(), handlers.return_a_set.enqueue(), handlers.snooze.enqueue()
    late, alate = handlers.overrun.enqueue(), handlers.aoverrun.enqueue()
    careful = handlers.fail_then_overrun_carefully.enqueue()
    grouped = [handlers.raise_in_a_task_group.enqueue(name) for name in ("PermanentError", "UncertainOutcome")]
    retried = [handlers.succeed_at_third_attempt.using(key=key).enqueue() for key in ("given", None, None)]
    workers.start()

    assert reaches(unknown, "dead", reason="unknown_task", attempts=1).kwargs == {"order": 7}
    assert "card stolen" in reaches(permanent, "quarantined", reason="permanent", attempts=1).error
    assert "set" in reaches(unstorable, "quarantined", reason="bad_result", attempts=1).error
    assert [reaches(job, "quarantined", attempts=1).reason for job in grouped] == ["permanent", "uncertain"]
    snoozed = reaches(snoozed, "scheduled", attempts=0)
    assert snoozed.run_after - snoozed.changed_at == timedelta(seconds=600)
    assert "timeout of 0.2 s" in reaches(late, "dead", reason="timeout", attempts=2).events.last().note
    reaches(alate, "dead", reason="timeout")
    reaches(careful, "quarantined", reason="uncertain", attempts=2)

    keys = [board.notes(f"keys-{reaches(job, 'completed', attempts=3, error='').id}") for job in retried]
    assert [len(set(seen)) for seen in keys] == [1, 1, 1]
    assert keys[0][0] == "given" and keys[1] != keys[2]


def test_the_next_job_starts_clean_whatever_the_last_one_left_behind(database, workers):
    kept_open = {"default": {**database.settings, "CONN_MAX_AGE": 600}}
    handlers.make_a_mess.enqueue()
    job = handlers.look_around.enqueue()
    workers.start("--concurrency", 1, settings={"DATABASES": kept_open})
    assert reaches(job, "completed").result == ["en-us", "UTC", False]
    assert Entry.objects.get().text == "committed"

    if database.name != "sqlite":
        database.drop_connections()
        assert kinds(reaches(handlers.look_around.enqueue(), "completed")) == ["enqueued", "claimed", "completed"]


def test_progress_and_a_capped_log_are_kept_with_each_job_and_never_mix(database, workers, board):
    talkers = {word: handlers.talk.enqueue(word) for word in ("red", "green")}
    talkers |= {word: handlers.atalk.enqueue(word) for word in ("blue", "pink")}
    chatterbox = handlers.talk.enqueue("x" * 500, lines=300)
    workers.start()

    red = talkers["red"]
    assert wait_until(lambda: fresh(red).progress) == {"done": 1, "total": 4, "note": "red"}
    wait_until(lambda: red.logs.filter(text__contains="red 2").exists())
    assert where(red) == "running"
    board.open("go")
    for word, job in talkers.items():
        lines = reaches(job, "completed").logs.get().text.splitlines()
        assert [line.partition("INFO shop: ")[2] for line in lines] == [f"{word} {n}" for n in range(3)]
    log = reaches(chatterbox, "completed").logs.get().text
    assert len(log) <= LOG_LIMIT and "cut" in log.splitlines()[-1]
