"""Tasks whose code a test can replace, as a deploy would."""

import pytest

import queueops
from queueops.testing import run_jobs
from tests.support.jobs import fresh

script = None


@queueops.task(takes_context=True, max_attempts=3)
def scripted(context):
    return script(context)


@queueops.task(takes_context=True)
async def scripted_asynchronously(context):
    return await script(context)


@pytest.fixture
def deploy(monkeypatch):
    return lambda handler: monkeypatch.setattr(f"{__name__}.script", handler)


def outcome_of(task=scripted, **options):
    job = task.enqueue()
    run_jobs(**options)
    return fresh(job)
