import signal
from contextlib import closing

import pytest

import queueops
from queueops.development.sources import Sources
from queueops.models import Worker
from tests.development.terminal import CTRL_C, Terminal
from tests.support.waiting import wait_until
from tests.support.workers import HEADLESS, ROOT

TASKS = """
import queueops
from tests.support.board import board

@queueops.task
def flavour(gate=None, debug=False):
    from bakery.recipes.today import FLAVOUR
    if gate:
        board.note("waiting")
        board.wait_at(gate)
    if debug:
        breakpoint()
    return FLAVOUR
"""


@pytest.fixture
def app(tmp_path):
    """An app whose task imports a module only as it runs."""
    (app := tmp_path / "bakery").mkdir()
    (app / "recipes").mkdir()
    for name, text in {"__init__": "", "models": "", "tasks": TASKS, "recipes/today": "FLAVOUR = 'plum'"}.items():
        (app / f"{name}.py").write_text(text)
    return app


def with_app(app):
    apps = [*HEADLESS["INSTALLED_APPS"], "bakery"]
    return {"settings": {"INSTALLED_APPS": apps}, "env": {"PYTHONPATH": f"{ROOT}:{app.parent}"}}


def enqueue(**kwargs):
    return queueops.get_task("bakery.tasks.flavour").enqueue(**kwargs)


@pytest.mark.slow
def test_a_save_restarts_the_worker_after_its_jobs_and_broken_code_waits_for_the_next(sqlite, workers, board, app):
    running = enqueue(gate="first")
    reloader = workers.manage("queueops", "worker", "--reload", **with_app(app))
    board.wait_for("waiting")
    (first,) = [each for each in reloader.descendants() if each.ppid() == reloader.pid]
    old = {first, *first.children(recursive=True)}

    (app / "models.py").write_text("def broken(:")
    wait_until(lambda: "Stopping: 1 running job" in reloader.output)
    board.open("first")
    wait_until(lambda: "starts again when a file is saved" in reloader.output)
    assert running.get_result(0) == "plum" and "SyntaxError" in reloader.output
    assert not old & set(reloader.descendants())

    (app / "recipes/today.py").write_text("FLAVOUR = 'pear'")
    (app / "models.py").write_text("")
    running = enqueue(gate="second")
    board.wait_for("waiting", 2)
    reloader.signal(signal.SIGTERM, descendants=True)  # Heard twice by the worker, and still only the first.
    wait_until(lambda: reloader.output.count("Stopping: 1 running job") == 2)
    board.open("second")
    assert (reloader.wait(), running.get_result(0), running.attempts) == (0, "pear", 1)
    wait_until(lambda: not reloader.descendants())
    assert not Worker.objects.exists() and "shutting down" not in reloader.output


@pytest.mark.slow
def test_a_save_waits_for_the_person_in_the_debugger(sqlite, workers, app):
    job = enqueue(debug=True)
    with closing(Terminal(workers, "runworker", "--reload", "--inline", SHUTDOWN_GRACE=0, **with_app(app))) as terminal:
        terminal.expect("(Pdb)")
        terminal.type(CTRL_C)
        terminal.expect("KeyboardInterrupt")
        (app / "recipes/today.py").write_text("FLAVOUR = 'pear'")
        terminal.expect("Stopping: 1 running job")
        terminal.type("continue\n")
        terminal.expect("flavour completed")
        assert (job.get_result(0), enqueue().get_result(60)) == ("plum", "pear")
        assert "shutting down" not in terminal.process.output
        terminal.type(CTRL_C)
        assert terminal.process.wait() == 0


@pytest.mark.slow
def test_the_worker_ends_with_a_burst_or_with_its_reloader(sqlite, workers, app):
    job = enqueue()
    workers.burst("--reload", "--inline", **with_app(app))
    assert job.get_result(0) == "plum"

    reloader = workers.start("--reload", "--inline", **with_app(app))
    wait_until(Worker.objects.exists)
    reloader.signal(signal.SIGKILL)
    wait_until(lambda: not reloader.descendants())
    assert not Worker.objects.exists()


def test_new_and_removed_modules_and_templates_count_as_changes_and_other_files_do_not(app, monkeypatch, settings):
    monkeypatch.syspath_prepend(app.parent)
    (templates := app / "templates").mkdir()
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [templates]}]
    sources = Sources()
    for other in (app / "db.sqlite3", app / ".#tasks.py", templates / ".mail.html.swp"):
        other.write_text("")
    assert sources.changed() is None
    for file in (app / "recipes/new.py", templates / "mail.html"):
        file.write_text("")
        assert sources.changed() == file
    (app / "tasks.py").unlink()
    assert sources.changed() == app / "tasks.py"
