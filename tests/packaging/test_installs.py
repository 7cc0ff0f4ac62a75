"""Each way to install, into an empty virtualenv outside the checkout. These need a package index."""

import shutil
import subprocess
import sys

import pytest

from tests.site.standalone import GREETING_TASKS, Site, Visitor
from tests.support.programs import require_program
from tests.support.servers import free_port
from tests.support.waiting import wait_until
from tests.support.workers import ROOT

pytestmark = pytest.mark.ci

SDIST = "import hatchling.build as hooks; hooks.build_sdist('../built')"
LOGIN = "from django.contrib.auth.models import User; User.objects.create_superuser('ann', password='secret')"


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def pip(venv, *words):
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "--quiet", *words)


def new_venv(path):
    run(sys.executable, "-m", "venv", "--without-pip", path)
    return path


@pytest.fixture(scope="module", params=["wheel", "sdist", "git", "editable"])
def programs(request, tmp_path_factory):
    """The bin directory of a virtualenv that has queueops and its required dependencies, and nothing else."""
    scratch = tmp_path_factory.mktemp(request.param)
    source = scratch / "source"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    venv = new_venv(scratch / "venv")
    match request.param:
        case "wheel":
            pip(venv, "wheel", "--no-deps", "--wheel-dir", scratch / "built", source)
            target = list((scratch / "built").glob("*.whl"))
        case "sdist":
            builder = new_venv(scratch / "builder")
            pip(builder, "install", "hatchling")
            run(builder / "bin/python", "-c", SDIST, cwd=source)
            target = list((scratch / "built").glob("*.tar.gz"))
        case "git":
            git = [require_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
            for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All of it"]):
                run(*git, *words, cwd=source)
            target = [f"git+{source.as_uri()}"]
        case "editable":
            target = ["--editable", source]
    pip(venv, "install", "--no-compile", *target)  # Most of Django is never imported here.
    if request.param != "editable":
        shutil.rmtree(source)
    return venv / "bin"


def test_serve_runs_the_users_own_task_and_serves_styled_pages(programs, tmp_path):
    (tmp_path / "mine.py").write_text(GREETING_TASKS)
    with Site(tmp_path, [programs / "queueops"]) as site:
        site.env["QUEUEOPS_TASKS"] = "mine"
        server = site.serve()
        site.run("enqueue", "mine.greet", '{"name": "Ann"}', check=True)
        visitor = Visitor(server.url)
        visitor.assert_styled(visitor.log_in(server.password))
        wait_until(lambda: "Hello, Ann" in visitor.get("/jobs/1/"), interval=0.3)
        visitor.assert_styled(visitor.get("/admin/queueops/job/"))


def test_a_first_job_is_run_and_shown_in_a_fresh_django_project(programs, tmp_path):
    with Site(tmp_path, [programs / "python", "manage.py"]) as site:
        site.run("startproject", "mysite", ".", program=[programs / "django-admin"], check=True)
        site.run("startapp", "shop", check=True)
        (tmp_path / "shop/tasks.py").write_text(GREETING_TASKS)
        with (tmp_path / "mysite/settings.py").open("a") as settings:
            settings.write('INSTALLED_APPS += ["django_htmx", "queueops", "shop"]\n')
        with (tmp_path / "mysite/urls.py").open("a") as urls:
            urls.write('from django.urls import include\nurlpatterns += [path("queue/", include("queueops.urls"))]\n')
        site.run("migrate", check=True)
        site.run("shell", "-c", f"{LOGIN}; from shop.tasks import greet; greet.enqueue(name='Ann')", check=True)
        site.run("runworker", "--burst", check=True)
        site.run("runworker", "--burst", "--reload", check=True)  # which has to find its own command line again

        server = site.start("runserver", "--noreload", f"127.0.0.1:{free_port()}", PYTHONUNBUFFERED="1")
        server.wait_for("CONTROL-C")
        visitor = Visitor(server.url)
        page = visitor.log_in("secret", "ann", "/queue/jobs/1/")
        assert "Hello, Ann" in page
        visitor.assert_styled(page)
