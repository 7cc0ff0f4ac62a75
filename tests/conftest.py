"""The test harness.

    pytest                          all but the slow tests, on what is installed, in parallel; says what it skipped
    pytest -m slow                  the slow ones: most real workers on the servers, chaos, accessibility
    pytest -m ci                    those that need a package index, mypy or the git history: packaging, upgrades
    pytest -k NAME                  these tests, slow or not
    pytest tests/cli/test_x.py      named files, slow or not, in one process
    pytest --db sqlite,postgresql   only these databases (sqlite, postgresql, mariadb, mysql)

MySQL is left out unless --db names it. Its `mysqld` must then come before MariaDB's on the PATH.

With QUEUEOPS_TEST_REQUIRE_ALL=1, a missing program is a failure instead of a skip.

Fixtures:

    database    Runs the test once on each database. Django's default alias points at it, commits are real, and all
                rows are deleted afterwards. Has .name, .settings, .url and .server (see support/servers.py).
                Narrow it with @pytest.mark.databases("postgresql", "mariadb"), where "mariadb" brings "mysql" along.
    sqlite      The same, on an SQLite file only.
    db          Whichever of the two the test asked for, else SQLite. Fixtures that need a database depend on this,
                as pytest-django's admin_client does.
    workers     Starts real processes on that database, kills them afterwards and shows their output on failure:
                    workers.burst()
                    worker = workers.start("--concurrency", 2, LEASE=3, tasks=["tests.worker.tasks"])
                    worker.registration(), .output, .signal(...), .stop(), .kill(), .freeze(), .thaw()
                    workers.manage("queueops", "status").wait()
    board       Notes and gates that a test shares with its handlers, outside the database (see support/board.py).
    site_url    The test project, served over HTTP: the dashboard is at /queue/ and the admin at /admin/.
    page        A Playwright page in Chromium. `browser` is there for contexts with other options.

Wait with support.waiting.wait_until, and ask for other programs with support.programs.require_program. Common tasks
and a model are in support/shop/. Django's TestCase and the django_db mark work too, on SQLite.
"""

import os
from collections import Counter

import hypothesis
import pytest

from tests.support.board import Board
from tests.support.programs import NOT_INSTALLED, require_program
from tests.support.servers import ALL_SERVERS, HOST, SERVERS
from tests.support.workers import Workers

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

QUICK = "not slow and not ci"


def pytest_addoption(parser):
    parser.addoption("--db", default=",".join(SERVERS), help="databases to test on (default: %(default)s)")
    parser.addoption("--long-chaos", action="store_true", help="run the chaos test with 10,000 jobs and 200 faults")
    parser.addoption("--chaos-seed", type=int, default=1, help="seed for the chaos test's jobs and faults")


def pytest_configure(config):
    if unknown := set(config.option.db.split(",")) - set(ALL_SERVERS):
        raise pytest.UsageError(f"--db takes {', '.join(ALL_SERVERS)}, not {', '.join(sorted(unknown))}")
    if not config.option.markexpr:
        config.option.markexpr = "not ci" if config.option.keyword or names_files(config) else QUICK


def names_files(config):
    return all(".py" in argument for argument in config.args)


def pytest_xdist_auto_num_workers(config):
    if names_files(config):
        return 0
    return min(2 * (os.cpu_count() or 1), 8)  # More than the cores, because tests spend much of their time waiting.


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("databases")
        slow = [pytest.mark.slow] if metafunc.definition.get_closest_marker("slow_on_servers") else []
        names = list(marker.args if marker else SERVERS)
        if "mariadb" in names:
            names.append("mysql")
        params = [pytest.param(name, marks=[] if name == "sqlite" else slow) for name in names]
        metafunc.parametrize("database", params, indirect=True)


def pytest_collection_modifyitems(config, items):
    chosen = [None, *config.option.db.split(",")]
    wanted = {item: not hasattr(item, "callspec") or item.callspec.params.get("database") in chosen for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
    items[:] = [item for item in items if wanted[item]]
    for item in items:
        if config.option.long_chaos:
            item.add_marker(pytest.mark.timeout(3600))
        elif item.get_closest_marker("ci"):  # It may have to download packages.
            item.add_marker(pytest.mark.timeout(900))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (workers := getattr(item, "funcargs", {}).get("workers")):
        report.sections += [(f"output of process {each.pid}", each.output[-6000:]) for each in workers.started]
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in sorted(reasons.items()):
        if NOT_INSTALLED in reason:
            terminalreporter.write_line(f"Skipped {count}, {reason.removeprefix('Skipped: ')}", yellow=True)
    if terminalreporter.config.option.markexpr == QUICK:
        terminalreporter.write_line("The slow tests were left out. Run them with `pytest -m slow`.")


@pytest.fixture(scope="session")
def databases():
    from tests.support.databases import Databases

    with Databases() as started:
        yield started


@pytest.fixture(scope="session")
def django_db_setup(databases, django_db_blocker):
    from tests.support.databases import point_at

    with django_db_blocker.unblock():
        point_at(databases.get("sqlite").settings)


def use_database(name, databases, django_db_blocker):
    from tests.support.databases import connected_to, delete_all_rows

    with django_db_blocker.unblock():
        database = databases.get(name)
        with connected_to(database.settings):
            yield database
        with connected_to(database.settings):  # A new connection, whatever the test did to its own.
            delete_all_rows()


@pytest.fixture
def database(request, databases, django_db_blocker):
    yield from use_database(request.param, databases, django_db_blocker)


@pytest.fixture
def sqlite(databases, django_db_blocker):
    yield from use_database("sqlite", databases, django_db_blocker)


@pytest.fixture
def db(request):
    return request.getfixturevalue("database" if "database" in request.fixturenames else "sqlite")


@pytest.fixture
def workers(db, tmp_path_factory):
    workers = Workers(db.settings, tmp_path_factory.mktemp("workers"))
    yield workers
    workers.close()


@pytest.fixture
def board(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(Board.VARIABLE, str(tmp_path_factory.mktemp("board")))
    return Board()


@pytest.fixture
def site_url(db):
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.test.testcases import LiveServerThread

    server = LiveServerThread(HOST, StaticFilesHandler)
    server.daemon = True
    server.start()
    server.is_ready.wait()
    if server.error:
        raise server.error
    yield f"http://{HOST}:{server.port}"
    server.terminate()


@pytest.fixture(scope="module")
def browser():
    """Lasts for one module only: while Playwright is open, its event loop makes this thread look asynchronous."""
    from playwright.sync_api import sync_playwright

    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        with playwright.chromium.launch(executable_path=chromium) as browser:
            yield browser


@pytest.fixture
def page(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with browser.new_context() as context:
        yield context.new_page()
