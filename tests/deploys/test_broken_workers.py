"""A worker whose executors cannot start."""

import pytest

from queueops.models import Audit, Worker
from tests.cli.command import cli
from tests.isolation import neighbours
from tests.support.jobs import fresh, kinds, reaches
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until

BROKEN = ["tests.crash.broken_import"]


@pytest.mark.slow
def test_it_fails_its_probe_is_shown_as_broken_and_gives_way_to_a_standby(database, workers, board, admin_client):
    job = echo.enqueue()
    broken = workers.start("--exclusive=ledger", "--standby", "--no-fork", tasks=BROKEN)
    wait_until(Audit.objects.filter(action="exclusive_given_up").exists)
    wait_until(Worker.objects.filter(broken=True).exists)
    assert "1 whose executors cannot start" in cli("health", "--this-host", "--max-wait", "off", code=1).out
    for page in ("/queue/", "/queue/workers/"):
        assert "ImportError: a half-finished deploy" in admin_client.get(page).text

    healthy = workers.start("--exclusive=ledger", "--standby")
    assert reaches(job, "completed").worker == healthy.registration().id
    board.open("mended")
    wait_until(lambda: broken.registration().start_error is None)
    assert (broken.registration().broken, broken.registration().exclusive) == (False, None)


@pytest.mark.slow
def test_a_job_whose_own_executor_cannot_start_gets_its_only_attempt_back(sqlite, workers, board, admin_client):
    board.open("mended")
    worker = workers.start("--no-fork", tasks=[*BROKEN, "tests.isolation.neighbours"])
    reaches(echo.enqueue(), "completed")
    (board.directory / "mended.gate").unlink()
    job = neighbours.isolated.enqueue()
    wait_until(lambda: "given_back" in kinds(job) and worker.registration().start_error)
    assert not worker.registration().broken
    assert "cannot start another executor" in admin_client.get("/queue/").text
    wait_until(lambda: "No worker can start one" in admin_client.get(f"/queue/jobs/{job.id}/").text)
    reaches(echo.enqueue(), "completed")
    board.open("mended")
    reaches(job, "completed")
    assert (len(board.notes("isolated")), fresh(job).attempts) == (1, 1)
