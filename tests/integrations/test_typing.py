import re
import subprocess
import sys

import pytest

from tests.support.workers import ROOT

PROJECT = """\
import queueops


@queueops.task
def mail(order_id: int, *, urgent: bool = False) -> None: ...


@queueops.task(takes_context=True, max_attempts=3)
async def charge(context: queueops.Context, order_id: int) -> None: ...


async def checkout() -> None:
    mail.enqueue(1, urgent=True)
    mail.enqueue("1")  # arg-type
    mail.enqueue(1, urgnt=True)  # call-arg
    mail.using(key="a").enqueue()  # call-arg
    mail.prepare(order_id=None)  # arg-type
    charge.enqueue(order_id=1)
    charge.enqueue(order_id="1")  # arg-type
    await charge.aenqueue(1)
    await charge.aenqueue(1.5)  # arg-type
"""


@pytest.mark.ci
def test_mypy_catches_exactly_the_wrong_arguments_to_enqueue(tmp_path):
    pytest.importorskip("mypy")
    source = tmp_path / "project.py"
    source.write_text(PROJECT)
    # As in a user's project: no plugin, and none of this repository's configuration.
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    said = subprocess.run([sys.executable, "-m", "mypy", *flags, source], cwd=ROOT, capture_output=True, text=True)
    found = [(int(line), code) for line, code in re.findall(r"project\.py:(\d+): error: .*\[(.+)\]", said.stdout)]
    lines = enumerate(PROJECT.splitlines(), 1)
    assert found == [(number, line.partition("# ")[2]) for number, line in lines if "# " in line], said
