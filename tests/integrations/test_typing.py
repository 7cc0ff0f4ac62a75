import re
import subprocess
import sys

import pytest

from tests.support.workers import ROOT

ENQUEUING = """\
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

FAILING = """\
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
hook.enqueue(1).get_result(timeout="5")  # wrong
queueops.task(retry_on=[OSError, KeyError], typed=True)
queueops.task(typed="yes")  # wrong
"""

SCHEDULES = """\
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

RESULTS = """\
import queueops
from django.tasks import task as django_task
from queueops.models import Job


@queueops.task
def total(order_id: int) -> int:
    return order_id


@queueops.task(takes_context=True, max_attempts=3)
async def label(context: queueops.Context) -> str:
    number = await context.aonce("a", lambda: total.call(1), discard_on=[KeyError])
    text = await context.aonce("b", lambda: label.enqueue().aget_result())
    stored = await context.acheckpoint("c", label.enqueue().aget_result)
    child = await context.arun("d", total.prepare(1))
    number.upper()  # attr-defined
    child.upper()  # attr-defined
    return text.upper() + stored.upper()


@queueops.task(takes_context=True)
def fulfil(context: queueops.Context) -> None:
    context.once("a", lambda: 1).upper()  # attr-defined
    context.checkpoint("b", lambda: "text").upper()
    context.run("c", label.prepare()).upper()
    context.gather("d", map(total.prepare, [1])).id + 1
    context.lingered  # attr-defined


job = total.enqueue(1)
queueops.cancel(job.id).id.upper()  # attr-defined
job.get_result().upper()  # attr-defined
label.enqueue().get_result().upper()
label.call().upper()
job.state.upper() + job.error + job.reason + job.queue + queueops.__version__
job.attempts.upper()  # attr-defined
job.run_after.year + job.events.count()
job.state.year  # attr-defined
job.progress and job.progress["dne"]  # typeddict-item
Job.objects.filter(key="a").delete(actor="ann")
total.delay(1)  # attr-defined


@django_task
def of_django(job_id: int) -> int:
    return job_id


queueops.task(on_failure=of_django)
queueops.get_task(of_django).enqueue("1")  # arg-type
queueops.get_task("by name").enqueue("1")
"""


@pytest.mark.ci
def test_mypy_catches_exactly_the_wrong_uses(tmp_path):
    """Each is marked with its error's code or, where any code will do, as wrong."""
    pytest.importorskip("mypy")
    sources = {"enqueuing.py": ENQUEUING, "failing.py": FAILING, "schedules.py": SCHEDULES, "results.py": RESULTS}
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    # As in a user's project: no plugin, and none of this repository's configuration.
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path / 'cache'}"]
    command = [sys.executable, "-m", "mypy", *flags, *(tmp_path / name for name in sources)]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    for name, source in sources.items():
        errors = re.findall(rf"{name}:(\d+): error: .*\[(.+)\]", said.stdout)
        found = [(int(line), "wrong" if source is FAILING else code) for line, code in errors]
        lines = enumerate(source.splitlines(), 1)
        assert found == [(number, line.partition("# ")[2]) for number, line in lines if "# " in line], said
