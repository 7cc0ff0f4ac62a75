"""Which modules are imported for their tasks, and what happens when one is missed or broken."""

import importlib
import sys

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

import queueops
from queueops import registry
from queueops.models import Worker
from tests.cli.command import cli
from tests.support.jobs import where
from tests.support.workers import HEADLESS, ROOT

TASK = "import queueops\n@queueops.task\ndef job(): return 'ran'\n"
BROKEN = "import an_absent_celery\n"


@pytest.fixture
def project(tmp_path, monkeypatch, settings):
    """Write these files, and install the apps `store` and `legacy`."""
    monkeypatch.syspath_prepend(tmp_path)
    registry.discover()
    monkeypatch.setattr(registry, "_tasks", {"echo": registry.find("echo")})
    monkeypatch.setattr(registry, "_makers", {})

    def write(files, apps=(), **given):
        for name, source in {"store/__init__.py": "", "legacy/__init__.py": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        importlib.invalidate_caches()
        settings.INSTALLED_APPS = list(dict.fromkeys([*settings.INSTALLED_APPS, "store", "legacy", *apps]))
        settings.QUEUEOPS = given

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in ("store", "legacy")]:
        del sys.modules[name]


def names():
    return [task.name for task in registry.all_tasks() if task.name != "echo"]


def said():
    """What the checks say. None of it may be an error, which would stop `migrate`."""
    messages = checks.run_checks(tags=["queueops"])
    assert not any(message.is_serious() for message in messages)
    return "\n".join(map(str, messages))


@pytest.mark.parametrize("init", [{"store/tasks/__init__.py": ""}, {}], ids=["package", "namespace"])
def test_a_tasks_packages_submodules_are_found_but_not_its_tests_or_scripts(project, init):
    wanted = ["_private", "ab_test", "deep/__init__", "deep/sms", "mail"]
    unwanted = ["__main__", "tests/__init__", "deep/tests", "test_mail", "conftest", "mail copy"]
    files = {f"store/tasks/{name}.py": TASK for name in wanted} | {
        f"store/tasks/{name}.py": BROKEN for name in unwanted
    }
    project(init | files)
    assert names() == [f"store.tasks.{name}.job" for name in ("_private", "ab_test", "deep", "deep.sms", "mail")]
    assert said() == ""


def test_an_app_that_is_called_tasks_is_not_imported_whole(project):
    files = {"store/tasks/__init__.py": "", "store/tasks/fixtures.py": BROKEN, "store/tasks/tasks.py": TASK}
    project(files, apps=["store.tasks"])
    assert names() == ["store.tasks.tasks.job"]


@pytest.mark.parametrize(
    "source",
    [
        TASK,
        "from queueops import task as t\n@t(priority=1)\nasync def job(): ...",
        "import queueops as q\ndef job(): ...\njob = q.task(job)",
    ],
)
def test_a_module_that_workers_would_miss_is_named_until_imports_has_it(project, source):
    project({"store/jobs.py": source})
    assert "W102" in said() and "Add 'store.jobs' to QUEUEOPS['IMPORTS']" in said()
    project({}, IMPORTS=["store.jobs"])
    assert (said(), names()) == ("", ["store.jobs.job"])


def test_a_task_of_django_tasks_is_named_only_if_workers_must_know_it_before_its_first_job(project):
    project({"store/mail.py": "from django.tasks import task\n@task(priority=1)\ndef job(): ..."})
    assert said() == ""
    project({"store/jobs.py": "from django.tasks import task\n@task(cron='@daily')\ndef job(): ..."})
    assert "W102" in said() and "Add 'store.jobs'" in said()


@pytest.mark.parametrize("option", ["max_attempts=0", "max_attemps=5"])
def test_a_mistake_in_a_declaration_is_not_answered_with_exclude_apps(project, option):
    project({"store/tasks.py": f"import queueops\n@queueops.task({option})\ndef job(): ..."})
    assert "Mend its declaration." in said() and "EXCLUDE_APPS" not in said()


def test_no_module_is_named_that_workers_import_or_that_declares_nothing(project, settings):
    project(
        {
            "store/tasks.py": "from store import jobs",
            "store/jobs.py": TASK,
            "store/urls.py": "from store import views\nurlpatterns = []",
            "store/views.py": TASK,
            "store/helpers.py": "import queueops\ndef job(func): return queueops.task(func)",
            "store/tests.py": TASK,
            "store/unfinished.py": "import queueops\ndef (",
        }
    )
    settings.ROOT_URLCONF = "store.urls"
    assert said() == ""


@pytest.mark.parametrize("source", [BROKEN, "def (", "raise SystemExit(1)", "raise RuntimeError"])
@pytest.mark.parametrize(("path", "entry"), [("legacy/tasks.py", "legacy"), ("store/tasks/old.py", "store.tasks.old")])
def test_a_broken_module_is_named_with_the_setting_that_mends_it(project, source, path, entry):
    project({path: source, "store/tasks/sms.py": TASK})
    advice = f"add {entry!r} to QUEUEOPS['EXCLUDE_APPS']"
    assert "W101" in said() and advice in said()
    for strict in (registry.discover, registry.all_tasks, lambda: registry.find("unknown")):
        with pytest.raises(ImproperlyConfigured, match="does not import") as refusal:
            strict()
        assert advice in str(refusal.value)
    project({}, EXCLUDE_APPS=[entry])
    assert (said(), names()) == ("", ["store.tasks.sms.job"])


def test_imports_reaches_into_an_excluded_app(project):
    files = {"legacy/tasks.py": BROKEN, "legacy/jobs/__init__.py": "", "legacy/jobs/mail.py": TASK}
    project(files, EXCLUDE_APPS=["legacy"], IMPORTS=["legacy.jobs"])
    assert names() == ["legacy.jobs.mail.job"]


def test_a_mistake_in_either_setting_is_named(project):
    project({}, IMPORTS=["store.jbos"], EXCLUDE_APPS=["legcay", "store.tasks.nope"])
    assert "store.jbos does not import" in said() and "correct QUEUEOPS['IMPORTS']" in said()
    assert "'legcay', which is neither" in said() and "'store.tasks.nope', which is neither" in said()
    for value in ("store.jobs", ["store/jobs.py"], [".jobs"]):
        project({}, IMPORTS=value)
        assert [message.id for message in checks.run_checks(tags=["queueops"])] == ["queueops.E001"]


def test_whatever_only_enqueues_goes_on_beside_a_broken_module(project, sqlite, admin_client, caplog):
    project({"legacy/tasks.py": BROKEN, "store/tasks.py": TASK.replace("task\n", "task(queue_name='mail')\n")})
    assert queueops.enqueue("store.tasks.job").queue == "mail"
    assert queueops.enqueue("known.elsewhere").queue == "default"
    assert caplog.text.count("legacy.tasks does not import") == 1
    assert "does not import here: legacy.tasks" in cli("enqueue", "legacy.tasks.job").err
    assert "Those in use" in cli("pause", "other").err
    page = admin_client.get("/queue/enqueue/").text
    assert "store.tasks.job()" in page and "importing legacy.tasks failed" in page
    assert admin_client.post("/queue/enqueue/", {"task": "store.tasks.job"}).status_code == 302


def test_a_worker_refuses_a_broken_module_and_runs_everything_once_it_is_excluded(project, sqlite, workers, tmp_path):
    project({"legacy/tasks.py": BROKEN, "store/tasks/mail.py": TASK, "store/jobs.py": TASK})
    jobs = [queueops.enqueue("store.tasks.mail.job"), queueops.enqueue("store.jobs.job")]
    options = {
        "settings": {"INSTALLED_APPS": [*HEADLESS["INSTALLED_APPS"], "store", "legacy"]},
        "env": {"PYTHONPATH": f"{ROOT}:{tmp_path}"},
    }
    refused = workers.start("--burst", "--skip-checks", **options)
    assert (refused.wait(), Worker.objects.count(), where(jobs[0])) == (1, 0, "ready")
    assert "an_absent_celery" in refused.output and "tasks.py:1" in refused.output and "Traceback" not in refused.output
    workers.burst(EXCLUDE_APPS=["legacy"], IMPORTS=["store.jobs"], **options)
    assert [where(job) for job in jobs] == ["completed", "completed"]


def test_a_misleading_cron_is_found_by_check_with_its_place_and_what_to_write(project):
    project({"store/tasks.py": TASK.replace("task\n", "task(cron='0 9 1-7 * 1')\n")})
    assert "store/tasks.py:" in said() and "'0 9 * * 1#1'" in said()


@pytest.mark.parametrize("queue", ["a,b", " x", "x\t"])
def test_a_queue_that_a_worker_cannot_name_still_takes_jobs_but_with_a_warning(project, sqlite, settings, queue):
    project({"store/tasks.py": TASK.replace("task\n", f"task(queue_name={queue!r})\n")})
    assert f"cannot name the queue {queue!r}" in said()
    assert queueops.enqueue("store.tasks.job").queue == queue
    assert "cannot name the queue" in cli("enqueue", "echo", "--queue", queue).err
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "QUEUES": ["c,d"]}}
    assert "cannot name the queue 'c,d'" in said()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14 on")
def test_an_annotation_may_name_what_only_a_type_checker_imports(project, sqlite, admin_client):
    source = """
import os, queueops
@queueops.task(cron="@daily")
def job(order: Order | None = None, other: os.Absent[Order] = None) -> Receipt: ...
"""
    project({"store/tasks.py": source})
    cli("enqueue", "store.tasks.job", '{"order": 1}')
    assert "store.tasks.job(order=…, other=…)" in admin_client.get("/queue/enqueue/").text


def test_a_task_whose_signature_says_little_can_be_enqueued_by_hand(project, sqlite, admin_client):
    source = """
import queueops
queueops.task(name="builtin")(dict)
queueops.task(name="open", takes_context=True)(lambda *args, **kwargs: None)
"""
    project({"store/tasks.py": source})
    cli("enqueue", "builtin", '{"a": 1}')
    page = admin_client.get("/queue/enqueue/").text
    assert "builtin(*args, **kwargs)" in page and "open(*args, **kwargs)" in page
