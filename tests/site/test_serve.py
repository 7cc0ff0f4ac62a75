import os
import signal
import socket
from contextlib import closing

import pytest

import queueops
from queueops.rules.sqlite_options import wal_is_safe
from tests.alerts.webhook import Webhook
from tests.site.standalone import GREETING_TASKS, Visitor
from tests.store.puppet import Puppet, expire
from tests.support.databases import connected_to
from tests.support.jobs import reaches
from tests.support.servers import free_port
from tests.support.waiting import wait_until


@pytest.fixture
def site(site):
    (site.directory / "mine.py").write_text(GREETING_TASKS)
    site.env["QUEUEOPS_TASKS"] = "mine"
    return site


@pytest.mark.slow
def test_a_first_run_serves_the_users_task_and_ctrl_c_lets_it_finish(site):
    server = site.serve()
    visitor = Visitor(server.url)
    visitor.assert_styled(visitor.log_in(server.password))
    assert "Site administration" in visitor.get("/admin/")
    assert visitor.headers["Content-Security-Policy"].startswith("default-src 'self'")
    assert "unsafe" not in visitor.headers["Content-Security-Policy"]
    for name in ("secret_key", "queue.sqlite3"):
        assert (site.home / name).stat().st_mode & 0o777 == 0o600
    assert site.query("PRAGMA journal_mode") == [("wal" if wal_is_safe() else "delete",)]

    site.run("enqueue", "mine.wait_for_file", '{"name": "go"}', check=True)
    wait_until(lambda: site.query("SELECT state FROM queueops_job") == [("running",)])
    assert server.descendants()
    os.killpg(server.popen.pid, signal.SIGINT)  # As a terminal does.
    wait_until(lambda: site.query("SELECT stopping FROM queueops_worker") == [(1,)])
    (site.directory / "go").touch()
    assert server.popen.wait(60) == 0
    wait_until(lambda: not server.descendants())
    assert site.query("SELECT state, attempts FROM queueops_job") == [("completed", 1)]
    assert site.query("SELECT * FROM queueops_worker") == []
    assert "Traceback" not in server.output

    again = site.serve("--no-worker")
    assert "Password:" not in again.output
    assert "queueops changepassword operator" in again.output
    visitor.url = again.url
    assert "mine.wait_for_file" in visitor.get("/jobs/1/"), "the login outlives a restart"
    again.popen.terminate()
    assert again.popen.wait(60) == 0


@pytest.mark.slow
def test_the_worker_is_replaced_when_it_dies_and_ends_when_serve_is_killed(site):
    server = site.serve()
    [(first,)] = wait_until(lambda: site.query("SELECT pid FROM queueops_worker"))
    assert first in [process.pid for process in server.descendants()]
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: site.query(f"SELECT pid FROM queueops_worker WHERE pid != {first}"))
    assert f"(pid {first}) was killed by signal 9" in server.output

    assert server.descendants()
    server.popen.kill()
    wait_until(lambda: not server.descendants())


@pytest.mark.slow
def test_serve_recovers_an_abandoned_job_with_no_worker_running(database, site):
    settings = database.settings
    if database.name == "sqlite":  # The test project's own file would be refused.
        settings = {**settings, "NAME": str(site.home / "queue.sqlite3")}
    else:
        site.env["QUEUEOPS_DATABASE_URL"] = database.url
    server = site.serve("--no-worker")
    with connected_to(settings):
        job = queueops.enqueue("mine.greet", {"name": "Ann"})
        expire(Puppet().claim_one())
        reaches(job, "ready", reason="crashed")
        assert job.events.get(kind="recovered").actor == "recovery in serve"
    assert server.descendants() == []


@pytest.mark.slow
def test_the_worker_subcommand_finds_tasks_in_the_working_directory(site):
    site.run("migrate", "queueops", "--skip-checks", check=True)
    site.run("enqueue", "mine.greet", '{"name": "Ann"}', check=True)
    site.run("worker", "--burst", check=True)
    assert site.query("SELECT result_json FROM queueops_job") == [('"Hello, Ann"',)]


def test_a_busy_port_is_refused_before_anything_is_created(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = site.run("serve", "--port", port)
    assert done.returncode == 1
    assert f"Port {port} on 127.0.0.1 is already in use" in done.stderr
    assert not site.home.exists()


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ("mine, yours", "names 'yours', but there is no such module"),
        ("mine.py", "module names, not paths"),
        ("broken", "No module named 'a_library_that_is_missing'"),
    ],
)
@pytest.mark.slow
def test_bad_task_modules_stop_serve_before_it_spends_the_password(site, tasks, message):
    (site.directory / "broken.py").write_text("import a_library_that_is_missing")
    done = site.run("serve", "--port", 0, QUEUEOPS_TASKS=tasks)
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stdout == ""


def test_an_unreachable_database_is_reported_without_a_traceback(site):
    pytest.importorskip("psycopg")
    done = site.run("serve", "--port", 0, QUEUEOPS_DATABASE_URL=f"postgres://ann@127.0.0.1:{free_port()}/jobs")
    assert done.returncode == 5
    assert "Connection refused" in done.stderr
    assert "Traceback" not in done.stderr


def test_another_projects_settings_in_the_environment_are_named_as_the_cause(site):
    done = site.run("status", DJANGO_SETTINGS_MODULE="mysite.settings")
    assert (done.returncode, "unset DJANGO_SETTINGS_MODULE" in done.stderr) == (1, True)


@pytest.mark.slow
def test_the_command_reaches_djangos_own_commands_and_its_help_creates_nothing(site):
    assert "changepassword" in site.run("--help", check=True).stdout
    assert not site.home.exists()
    pragmas = "[c.cursor().execute(f'PRAGMA {name}').fetchone() for name in ('synchronous', 'fullfsync')]"
    code = f"from django.db import connection as c; print((lambda c: {pragmas})(c))"
    assert "[(3,), (1,)]" in site.run("shell", "-c", code, check=True).stdout, "every commit is synced in full"


@pytest.mark.slow
def test_serve_sends_alerts_while_its_worker_cannot_start(site):
    with closing(Webhook()) as hook:
        server = site.serve(QUEUEOPS_ALERTS=hook.url)
        [(pid,)] = wait_until(lambda: site.query("SELECT pid FROM queueops_worker"))
        assert pid in [process.pid for process in server.descendants()]
        (site.directory / "mine.py").write_text("raise ImportError")
        os.kill(pid, signal.SIGKILL)
        assert "1 worker died" in hook.wait_for(1)["message"]
        assert site.query("SELECT * FROM queueops_worker") == []
        server.popen.terminate()
        assert server.popen.wait(60) == 0
