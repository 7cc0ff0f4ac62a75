"""Tasks of django.tasks that have options of their own. Django 6.0 cannot declare these."""

import os

from tests.integrations.library import task
from tests.support.board import board


@task
def note_failure(job_id):
    return job_id


@task(max_attempts=3, backoff_base=0, discard_on="KeyError", on_failure=note_failure, priority=5)
def fail(how):
    raise {"error": ConnectionError, "expected": KeyError}[how]


@task(ordered_by=lambda customer_id, event: customer_id, takes_context=True)
def send(context, customer_id, event):
    return [context.attempt, event]


@task(unique_by=lambda page_id, title: page_id, debounce=60)
def reindex(page_id, title):
    return title


@task(every=1, takes_context=True, overlap="skip")
def poll(context):
    board.note("polled", context.task_result.id)


@task(on_failure=None, backend="other")
def fail_without_a_hook():
    raise ConnectionError


@task(isolate=True)
def alone():
    return os.getpid()
