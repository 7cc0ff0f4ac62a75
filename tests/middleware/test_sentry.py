import json
import threading

import pytest
import sentry_sdk

import queueops
from queueops.models import Job
from queueops.testing import run_jobs, tick
from tests.middleware import tracked
from tests.support.waiting import wait_until

MIDDLEWARE = ["queueops.middleware.Sentry"]
SECRET = "open sesame"


def project(receiver):
    return {"env": {"TEST_SENTRY": receiver.address}, "tasks": [tracked.__name__], "MIDDLEWARE": MIDDLEWARE}


def reported(receiver):
    tags = [event.get("tags", {}) for event in receiver.events if event.get("message") != "Not sent with ••••••"]
    return sorted((int(each.get("queueops.job_id", 0)), each.get("queueops.state")) for each in tags)


def enqueue_endings():
    """Returns what is to be reported."""
    ends = {"raise": "dead", "permanent": "quarantined", "bad result": "quarantined"}
    ends |= dict.fromkeys(["recover", "discard", "unwanted"])
    jobs = [(tracked.end.enqueue(how, SECRET).id, state) for how, state in ends.items()]
    return [*(job for job in jobs if job[1]), (tracked.give_up.enqueue().id, "dead")]


def check_event_of_the_exception(receiver):
    (event,) = [event for event in receiver.events if "raise" in event["tags"]]
    (raised,) = event["exception"]["values"]
    assert (raised["type"], raised["value"]) == ("ConnectionError", "•••••• was refused")
    assert raised["stacktrace"]["frames"][-1]["function"] == "end"
    assert (event["transaction"], event["tags"]["queueops.attempt"]) == (tracked.end.name, "2")
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == ["trying ••••••"]
    assert "permanent" not in event["tags"] and "sesame" not in json.dumps(receiver.events)


@pytest.mark.slow
def test_each_final_failure_is_one_event_and_nothing_else_is(database, workers, receiver):
    expected = enqueue_endings()
    tracked.end.enqueue("cancelled meanwhile")
    expected += [(task.enqueue().id, "dead") for task in (tracked.crash, tracked.hang, queueops.get_task("unknown"))]
    workers.burst(**project(receiver))
    assert reported(receiver) == expected
    check_event_of_the_exception(receiver)


@pytest.mark.slow
def test_a_death_found_by_one_of_several_workers_is_one_event_and_a_hung_server_stops_no_job(
    sqlite, workers, receiver, board
):
    doomed = workers.start("--inline", **project(receiver))
    job = tracked.wait.enqueue()
    board.wait_for("waiting")
    others = [workers.start(*flags, **project(receiver)) for flags in (["--inline"], ["--queues", "other"])]
    for other in others:
        other.registration()
    receiver.answering.clear()
    doomed.kill()
    wait_until(lambda: receiver.events)
    failed = tracked.end.enqueue("raise", SECRET)
    tracked.end.enqueue("complete").get_result(60)
    wait_until(lambda: Job.objects.filter(state="dead").count() == 2)
    receiver.answering.set()
    assert [other.stop() for other in others] == [0, 0]
    assert reported(receiver) == [(job.id, "dead"), (failed.id, "dead")]
    assert "is dead (crashed). Taken from worker" in receiver.events[0]["message"]
    check_event_of_the_exception(receiver)


def test_a_projects_own_tests_get_the_same_events(sqlite, receiver, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    client = sentry_sdk.Client(**tracked.options(receiver.address), default_integrations=False)
    sentry_sdk.get_global_scope().set_client(client)
    before = set(threading.enumerate())
    try:
        expected = enqueue_endings()
        run_jobs(scheduled=True)
    finally:
        sentry_sdk.get_global_scope().set_client(None)
        client.close()
    wait_until(lambda: set(threading.enumerate()) <= before)  # No attempt has started a client of its own.
    assert reported(receiver) == expected
    check_event_of_the_exception(receiver)


def test_a_jobs_error_is_in_the_trace_of_its_request_unless_the_job_was_delayed(sqlite, receiver, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    trace = "0af7651916cd43dd8448eb211c80319c"
    client = sentry_sdk.Client(**tracked.options(receiver.address), default_integrations=False)
    sentry_sdk.get_global_scope().set_client(client)
    try:
        with sentry_sdk.isolation_scope():
            sentry_sdk.continue_trace({"sentry-trace": f"{trace}-b7ad6b7169203331-1"})
            jobs = [tracked.end.enqueue("raise", SECRET), tracked.end.enqueue("bad result")]
            jobs.append(tracked.end.using(run_after=86400).enqueue("permanent"))
            queueops.schedule("nightly", tracked.end.prepare("permanent"), cron="@daily")
            jobs.append(tick("nightly"))
        run_jobs(scheduled=True)
    finally:
        sentry_sdk.get_global_scope().set_client(None)
        client.close()
    traces = {int(each["tags"]["queueops.job_id"]): each["contexts"]["trace"]["trace_id"] for each in receiver.events}
    assert [traces[job.id] == trace for job in jobs] == [True, True, False, False]
    assert len(set(traces.values())) == 3


def test_a_failed_task_of_django_tasks_is_one_event_although_the_framework_logs_it(sqlite, receiver, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
    from tests.failing import library

    client = sentry_sdk.Client(**tracked.options(receiver.address), default_integrations=False)
    sentry_sdk.get_global_scope().set_client(client)
    try:
        result = library.divide.enqueue(0)
        run_jobs()
    finally:
        sentry_sdk.get_global_scope().set_client(None)
        client.close()
    assert reported(receiver) == [(int(result.id), "dead")]
