import json

import pytest
from celery import _state

from queueops import registry
from queueops.celery import declaring, running, tasks
from tests.celery import project


@pytest.fixture
def configure(monkeypatch):
    """Put the app on queueops, here and in the processes that a test starts. Call it to change further settings."""
    app = project.app
    given = {}
    before = dict(app.conf.changes)
    monkeypatch.setattr(_state._tls, "current_app", app)
    monkeypatch.setattr(registry, "_makers", dict(registry._makers))
    monkeypatch.setattr(registry, "_made", {})

    def forget():
        for name in ("amqp", "annotations", "control"):
            vars(app).pop(name, None)
        vars(app._local).pop("backend", None)
        app._pool = app._backend_cache = None
        tasks.adapted.cache_clear()
        running._accepted.cache_clear()

    def change(*, only_here=False, **settings):
        app.conf.update(settings)
        if not only_here:
            given.update(settings)
            monkeypatch.setenv(project.VARIABLE, json.dumps(given))
        forget()
        declaring.declare_all(app)

    change(**project.ON_QUEUEOPS)
    yield change
    app.conf.changes.clear()
    app.conf.changes.update(before)
    forget()


@pytest.fixture
def app(configure, board, db):
    return project.app


@pytest.fixture
def workers(workers, configure):
    workers.tasks.append("tests.celery.project")
    configure(worker_concurrency=2)
    return workers
