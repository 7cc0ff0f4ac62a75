"""docs/celery.md, as printed, in a project that is laid out as Celery's guide to Django has it."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.manual import pages
from tests.support.workers import ROOT

APP = """
import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
"""
SEND = """
from celery import chord
from shop.tasks import sync_order
chord([sync_order.s(7)], sync_order.si(8)).delay()
"""
TICK_AND_RETRY = """
from unittest import mock
from celery.result import AsyncResult
from queueops.testing import run_jobs, tick
from shop.tasks import sync_order
tick("beat:sync")
result = sync_order.delay(1)
with mock.patch("shop.tasks.print", side_effect=[ConnectionError, None, None], create=True):
    run_jobs()
    held = AsyncResult(result.id).state
    jobs = run_jobs(scheduled=True)
print(held, [job.attempts for job in jobs], result.state)
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["queueops://", "django-db"])
def test_a_celery_project_moves_as_the_page_says(tmp_path, backend):
    environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    python("-m", "django", "startproject", "mysite", ".")
    python("manage.py", "startapp", "shop")
    (tmp_path / "mysite/celery.py").write_text(APP)
    (tmp_path / "mysite/__init__.py").write_text("from .celery import app as celery_app\n")
    blocks = pages.blocks("docs/celery.md")
    [commands] = [block.code for block in blocks if not pages.write(block, tmp_path)]
    with (tmp_path / "mysite/settings.py").open("a") as settings:
        settings.write(f"INSTALLED_APPS += ['shop', 'django_celery_results']\nCELERY_RESULT_BACKEND = {backend!r}\n")
    migrate, check, work = (shlex.split(line)[1:] for line in commands.splitlines())

    python(*migrate)
    python("manage.py", "shell", "-c", SEND)

    assert "no issues" in python(*check)
    assert [line for line in python(*work).splitlines() if "Synced" in line] == ["Synced order 7", "Synced order 8"]
    assert "PENDING [2, 1] SUCCESS" in python("manage.py", "shell", "-c", TICK_AND_RETRY)
