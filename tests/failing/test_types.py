import re
import subprocess
import sys
import uuid

import pytest

import queueops
from queueops.testing import assert_enqueued_once, assert_not_enqueued
from tests.support.workers import ROOT

PROJECT = """\
import queueops


@queueops.task
def hook(job_id: int, why: str = "") -> None: ...


@queueops.task(takes_context=True)
async def ahook(context: queueops.Context, *, job_id: int) -> None: ...


@queueops.task
def misnamed(order_id: int) -> None: ...


@queueops.task
def mistyped(job_id: str) -> None: ...


def plain(job_id: int) -> None: ...


queueops.task(on_failure=hook, retry_on=(), discard_on=KeyError)
queueops.task(on_failure=ahook.using(priority=1), retry_on=(OSError, KeyError))
queueops.task(on_failure=misnamed)  # wrong
queueops.task(on_failure=mistyped)  # wrong
queueops.task(on_failure=plain)  # wrong
queueops.task(retry_on=KeyError())  # wrong
queueops.task(discard_on=("KeyError",))  # wrong
hook.using(meta={"tenant": 1}).enqueue(1).meta["tenant"]
hook.using(meta=["tenant"])  # wrong
queueops.Retry(after=60)
queueops.Retry(60)  # wrong
queueops.Retry(after="60")  # wrong
"""


@pytest.mark.ci
def test_mypy_catches_exactly_the_wrong_options(tmp_path):
    pytest.importorskip("mypy")
    source = tmp_path / "project.py"
    source.write_text(PROJECT)
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    said = subprocess.run([sys.executable, "-m", "mypy", *flags, source], cwd=ROOT, capture_output=True, text=True)
    found = list(map(int, re.findall(r"project\.py:(\d+): error: ", said.stdout)))
    assert found == [number for number, line in enumerate(PROJECT.splitlines(), 1) if "# wrong" in line], said


def test_assertions_take_a_typed_tasks_arguments_in_either_form(db):
    pytest.importorskip("pydantic")

    def ship(order: uuid.UUID): ...

    task, order = queueops.Task(ship, {"name": "ship_typed", "typed": True}), uuid.uuid4()
    task.enqueue(order)
    assert assert_enqueued_once(task, order=order) == assert_enqueued_once(task, str(order))
    assert_not_enqueued(task, uuid.uuid4())
