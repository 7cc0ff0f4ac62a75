import re
import subprocess
import sys

import pytest

from tests.support.workers import ROOT

PROJECT = """\
from datetime import timedelta

import queueops


@queueops.task(every=timedelta(minutes=1), overlap="skip")
def digest(customer_id: int = 0) -> None: ...


queueops.schedule("a", digest.prepare(7), every=30, overlap="skip")
queueops.schedule("a", digest, every=30)  # arg-type
queueops.schedule("a", digest.prepare("7"), every=30)  # arg-type
queueops.schedule("a", digest.prepare(7), every="30")  # arg-type
queueops.schedule("a", digest.prepare(7), cron="@daily", overlap="wait")  # arg-type
queueops.unschedule(7)  # arg-type
queueops.task(every="30")  # call-overload
"""


@pytest.mark.ci
def test_mypy_catches_exactly_the_wrong_schedules(tmp_path):
    pytest.importorskip("mypy")
    source = tmp_path / "project.py"
    source.write_text(PROJECT)
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    said = subprocess.run([sys.executable, "-m", "mypy", *flags, source], cwd=ROOT, capture_output=True, text=True)
    found = [(int(line), code) for line, code in re.findall(r"project\.py:(\d+): error: .*\[(.+)\]", said.stdout)]
    lines = enumerate(PROJECT.splitlines(), 1)
    assert found == [(number, line.partition("# ")[2]) for number, line in lines if "# " in line], said
