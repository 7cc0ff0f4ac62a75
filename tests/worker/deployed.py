"""Handlers that are still running when their worker is stopped."""

from queueops import task
from tests.support.board import board


@task
def mourn(job_id):
    board.note("hooks", job_id)


@task(takes_context=True, max_attempts=2, on_failure=mourn)
def export(context):
    board.note("started", context.attempt)
    board.wait_at("go", context.sleep)


@task(takes_context=True, on_crash="quarantine")
def charge(context):
    board.note("started", context.attempt)
    board.wait_at("go", context.sleep)
