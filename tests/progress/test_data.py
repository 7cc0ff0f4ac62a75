"""`context.progress(data=...)`."""

import json
from datetime import date

import pytest

from queueops import Context
from queueops.context.inner import InnerContext
from queueops.rules.secrets.masks import MASKED
from queueops.testing import run_jobs
from tests.dashboard.situations import client_with
from tests.progress import handlers
from tests.support.jobs import fresh


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def stored(data, **kwargs):
    handlers.report.enqueue(json.dumps(data), **kwargs)
    (job,) = run_jobs(raise_errors=True)
    return job.progress


@pytest.mark.parametrize("data", [{"skipped": [3, "é"], "ratio": 0.5}, 0, False, "", nested(16), "x" * 4094], ids=type)
def test_data_is_stored_beside_the_numbers(database, data):
    assert stored(data) == {"done": 1, "total": 2, "note": "rows", "data": data}


def test_progress_without_data_has_no_such_field(db):
    assert "data" not in stored(None)


@pytest.mark.slow_on_servers
def test_a_worker_stores_data_with_characters_that_a_database_refuses(database, workers):
    job = handlers.report.enqueue(json.dumps({"a\0": ["b\0", "\ud800"]}))
    workers.burst(tasks=[handlers.__name__])
    assert fresh(job).progress["data"] == {"a\\x00": ["b\\x00", "\\ud800"]}


def test_secrets_are_masked_before_data_is_stored(db):
    progress = stored({"said": "refused hunter2-hunter2", "api_key": "other"}, password="hunter2-hunter2")
    assert progress["data"] == {"said": f"refused {MASKED}", "api_key": MASKED}


def test_data_is_stored_as_it_was_at_the_call(db):
    handlers.change_the_data_afterwards.enqueue()
    (job,) = run_jobs(raise_errors=True)
    assert job.progress["data"] == {"skipped": [1]}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"day": date(2030, 1, 1)}, r"data\['day'\] is of type date.*isoformat"),
        ([float("nan")], r"data\[0\] is nan"),
        ("x" * 4095, "over the limit of 4 KiB"),
        ("x" * 2_000_000, "over the limit of 4 KiB"),
        (["é" * 1000], "over the limit of 4 KiB"),
        (nested(17), "deeper than the limit of 16"),
    ],
    ids=["date", "nan", "long", "huge", "escaped", "deep"],
)
def test_data_that_cannot_be_stored_is_refused_with_the_reason(data, said):
    with pytest.raises(ValueError, match=said):
        Context(InnerContext.detached()).progress(1, 2, data=data)


def test_the_jobs_page_shows_the_data_as_text(db):
    job = handlers.report.enqueue(json.dumps({"file": "<b>"}))
    run_jobs()
    page = client_with("view_job").get(f"/queue/jobs/{job.id}/").content.decode()
    assert 'Progress data</dt><dd class="mono">{&quot;file&quot;: &quot;&lt;b&gt;&quot;}' in page


@pytest.mark.parametrize(("done", "total"), [(1, ""), (1, []), (None, 2), (10**400, 2), (1, float("inf"))])
def test_numbers_that_no_bar_could_show_are_refused(done, total):
    with pytest.raises(ValueError, match="progress takes finite numbers"):
        Context(InnerContext.detached()).progress(done, total)
