"""The one line that says how a job failed."""

import pytest

import queueops
from queueops.display.jobs import rows
from queueops.models import Job
from queueops.rules.secrets.masks import MASKED
from queueops.store.upkeep import restore
from queueops.testing import run_jobs
from tests.dashboard.situations import claimed, client_with, failure, settle, text
from tests.store.puppet import judging, make_due


@queueops.task(name="raises", max_attempts=1)
def raises(message, token=""):
    raise ValueError(message + token)


def headline(job_id):
    (row,) = rows.read([job_id])
    return row.error


def test_a_message_of_several_lines_is_headed_by_its_type_and_first_line(database):
    job = raises.enqueue("2 errors in Order\nitem\n  is missing\nquantity\n  is not a number")
    run_jobs()
    assert headline(job.id) == "ValueError: 2 errors in Order"


@queueops.task(name="raises_several", max_attempts=1)
def raises_several(more):
    inner = ExceptionGroup("inner", [OSError("\nno route\nto host")])
    raise ExceptionGroup("unhandled errors in a TaskGroup", [inner, *[KeyError("sku")] * more])


@pytest.mark.parametrize(("more", "said"), [(0, "OSError: no route"), (2, "OSError: no route (and 2 more)")])
def test_a_group_is_headed_by_its_first_error_in_its_row_and_on_its_page(sqlite, more, said):
    job = raises_several.enqueue(more)
    run_jobs()
    assert headline(job.id) == said
    assert f"any step that has finished. {said} Facts" in text(client_with("view_job").get(f"/queue/jobs/{job.id}/"))


def test_it_is_the_last_failure_for_as_long_as_the_job_carries_its_error(database):
    worker, claim = claimed(max_attempts=2)
    job = Job.objects.get()
    settle(worker, [failure(claim, OSError("first"))])
    make_due(job)
    claim = worker.claim_one()
    assert headline(job.id) == "OSError: first"
    settle(worker, [failure(claim, OSError("second"))])
    assert headline(job.id) == "OSError: second"
    restore.after_restore(judging("dead"))
    assert headline(job.id) == "OSError: second"
    queueops.requeue(job.id)
    assert headline(job.id) == ""


@pytest.mark.parametrize("token", ["".join(f"z{n}" for n in range(200)), "z1z2z3z4z5\nz6z7z8z9"], ids=["long", "lines"])
def test_no_part_of_a_secret_is_left_where_the_line_was_cut(sqlite, token):
    job = raises.enqueue("refused ", token=token)
    run_jobs()
    assert headline(job.id).startswith(f"ValueError: refused {MASKED}")
    assert "z" not in headline(job.id)
