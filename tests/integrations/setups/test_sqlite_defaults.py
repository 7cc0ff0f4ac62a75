"""A project with `startproject`'s SQLite settings, beside a worker."""

import json

import pytest

from queueops.models import Worker
from tests.integrations import sqlite_project
from tests.support.jobs import kinds, reaches, where
from tests.support.shop.models import Entry
from tests.support.waiting import wait_until

PROJECT = sqlite_project.__name__
SHOW_SETTINGS = """
import json
from django.db import connections
def settings(connection):
    pragmas = ("busy_timeout", "synchronous", "fullfsync")
    values = [connection.cursor().execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas]
    return [connection.transaction_mode, *values]
print(json.dumps({alias: settings(connections[alias]) for alias in connections}))
"""


def visit(workers):
    return workers.python("-m", PROJECT, settings={"ROOT_URLCONF": "__main__", "MIDDLEWARE": []})


def settings_in_a_process(workers, databases):
    process = workers.manage("shell", "--no-imports", "-c", SHOW_SETTINGS, settings={"DATABASES": databases})
    assert process.wait() == 0, process.output
    return json.loads(process.output)


@pytest.mark.slow
def test_a_long_import_completes_beside_a_view_that_reads_and_then_writes(sqlite, workers, board):
    visitor = visit(workers)
    board.wait_for("visits")
    job = sqlite_project.import_rows.enqueue(5000)
    worker = workers.start("--burst", tasks=[PROJECT], HEARTBEAT=0.5)
    assert worker.wait(300) == 0
    board.open("stop")
    assert visitor.wait() == 0, visitor.output
    assert (where(job), kinds(job)) == ("completed", ["enqueued", "claimed", "completed"])
    assert Entry.objects.filter(text="imported").count() == 5000
    assert Entry.objects.get(id=1).text == str(len(board.notes("visits")))
    assert "locked" not in worker.output


@pytest.mark.slow
def test_a_job_that_writes_without_a_break_lets_views_and_heartbeats_through(sqlite, workers, board):
    job = sqlite_project.write_without_a_break.enqueue()
    workers.start(tasks=[PROJECT], LEASE=9, HEARTBEAT=1)
    board.wait_for("writing")
    visitor = visit(workers)
    wait_until(lambda: len(board.notes("visits")) >= 12 or not visitor.running)
    board.open("stop")
    assert visitor.wait() == 0, visitor.output
    reaches(job, "completed")


@pytest.mark.slow
def test_a_job_that_iterates_over_a_table_keeps_no_heartbeat_out(sqlite, workers, board):
    Entry.objects.bulk_create(Entry(text="old") for _ in range(5))
    job = sqlite_project.rewrite_rows.enqueue()
    workers.start(tasks=[PROJECT], HEARTBEAT=0.2)
    board.wait_for("reading")
    last_beat = Worker.objects.get().heartbeat_at
    wait_until(lambda: Worker.objects.get().heartbeat_at > last_beat)
    board.open("go")
    reaches(job, "completed")
    assert Entry.objects.filter(text="rewritten").count() == 5


def test_only_the_queues_alias_gets_safe_options(sqlite, workers):
    found = settings_in_a_process(workers, {"default": sqlite.settings, "other": sqlite.settings})
    assert found == {"default": ["IMMEDIATE", 20_000, 3, 1], "other": [None, 5000, 2, 0]}


def test_what_the_project_has_chosen_is_left_alone(sqlite, workers):
    chosen = {"transaction_mode": None, "timeout": 1, "init_command": "PRAGMA synchronous=NORMAL; pragma fullfsync=0"}
    found = settings_in_a_process(workers, {"default": sqlite.settings | {"OPTIONS": chosen}})
    assert found == {"default": [None, 1000, 1, 0]}
