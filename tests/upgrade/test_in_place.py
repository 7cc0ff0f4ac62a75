"""This checkout is installed over the code that a release's worker is running."""

import dataclasses
import shutil

import psutil
import pytest

from queueops.models import Audit, Worker
from tests.support.releases import ROOT
from tests.support.waiting import wait_until
from tests.upgrade.rows import kinds, wait_for_states

pytestmark = pytest.mark.ci


@pytest.mark.databases("sqlite")
@pytest.mark.releases("0.1.0")
def test_a_releases_worker_stops_when_its_next_executor_would_be_of_this_version(database, old, new, tmp_path):
    installed = dataclasses.replace(old, code=shutil.copytree(old.code, tmp_path.resolve() / "installed"))
    worker = installed.start_worker()
    ids = {"before": installed.script("enqueue", ["sync", {"customer": 1}, {}])[0]}
    wait_for_states(ids, {"before": "completed"})

    shutil.rmtree(installed.code / "queueops")
    shutil.copytree(ROOT / "queueops", installed.code / "queueops")
    new.manage("migrate")
    [(executor, _)] = Worker.objects.get().executors
    psutil.Process(executor).kill()
    wait_until(Audit.objects.filter(action="stop_worker", actor="upgrade").exists)
    ids["after"] = new.script("enqueue", ["sync", {"customer": 1}, {}])[0]
    assert worker.wait() == 0
    assert "upgraded on disk" in worker.output
    assert (kinds(ids["after"]), Worker.objects.count()) == (["enqueued"], 0)
