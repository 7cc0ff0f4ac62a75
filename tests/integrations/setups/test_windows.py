"""Windows, imitated: everything runs but the worker."""

import os
import sys
from contextlib import closing

import pytest

from tests.alerts.webhook import Webhook
from tests.integrations import windows
from tests.site.standalone import Site, Visitor
from tests.support.jobs import where
from tests.support.shop.tasks import echo
from tests.support.workers import ROOT

IMPORT_EVERYTHING = """
import importlib, pathlib, queueops
root = pathlib.Path(queueops.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root).with_suffix("").parts
    if parts[0] not in ("site", "admin"):  # which need other settings
        importlib.import_module(".".join(["queueops", *parts]).removesuffix(".__init__"))
"""
RUN_JOBS = """
import queueops, queueops.testing

@queueops.task(name="in_steps", takes_context=True)
async def in_steps(context):
    return await context.aonce("step", lambda: 7)

job = in_steps.enqueue()
queueops.testing.run_jobs()
job.refresh_from_db()
assert job.result == 7, job.error
"""


def manage(workers, *words, **options):
    process = workers.python("-P", windows.__file__, "django", *words, **options)
    process.wait()
    return process


def succeed(workers, *words, **options):
    process = manage(workers, *words, **options)
    assert process.wait() == 0, process.output
    return process.output


@pytest.fixture
def site(tmp_path):
    (tmp_path / "launch.py").write_text("from queueops.site.main import main\nmain()\n")
    with Site(tmp_path, [sys.executable, "-P", windows.__file__, "launch"]) as site:
        site.env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(ROOT)])
        yield site


@pytest.mark.slow
def test_every_module_imports_and_jobs_run_in_tests(workers):
    job = echo.enqueue()
    middleware = ["queueops.middleware.sentry.Sentry"]
    succeed(workers, "shell", "--no-imports", "-c", IMPORT_EVERYTHING + RUN_JOBS, MIDDLEWARE=middleware)
    assert where(job) == "completed"


@pytest.mark.slow
def test_the_command_line_works(workers, tmp_path):
    succeed(workers, "queueops", "enqueue", echo.name)
    assert echo.name in succeed(workers, "queueops", "jobs")
    succeed(workers, "queueops", "backup", tmp_path / "backup")
    assert "Quarantined 1" in succeed(workers, "queueops", "restore", tmp_path / "backup", tmp_path / "restored")


@pytest.mark.slow
def test_an_alert_is_sent(workers):
    with closing(Webhook(200)) as webhook:
        succeed(workers, "queueops", "alerts", "--test", ALERTS=[webhook.url])
        assert len(webhook.received) == 1


@pytest.mark.slow
@pytest.mark.parametrize("command", ["runworker", "runworker --reload", "runworker --inline", "queueops worker"])
def test_a_worker_says_what_to_do(workers, command):
    worker = manage(workers, *command.split())
    assert worker.wait() == 1
    assert "WSL" in worker.output and "Traceback" not in worker.output


@pytest.mark.slow
def test_the_standalone_site_serves_its_dashboard_but_no_worker(site):
    refused = site.run("serve", "--port", 0)
    assert refused.returncode == 1
    assert "WSL" in refused.stderr and "--no-worker" in refused.stderr
    server = site.serve("--no-worker")
    assert "Overview" in Visitor(server.url).log_in(server.password)
    server.popen.terminate()
    assert server.popen.wait() == 0, server.output
