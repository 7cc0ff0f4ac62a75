"""Fixtures for upgrading from each release.

old     The release, on a new database that it has migrated. Django's default alias points there.
new     This checkout, on the same database. It has not run `migrate` yet.
"""

import contextlib
import itertools

import pytest

from tests.support.databases import connected_to
from tests.support.releases import RELEASES, ROOT, export
from tests.upgrade.versions import Version

_numbers = itertools.count()


def pytest_generate_tests(metafunc):
    """A test runs for every release, unless its `releases` mark names some."""
    if "release" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("releases")
        metafunc.parametrize("release", marker.args if marker else list(RELEASES), indirect=True)


@pytest.fixture(scope="session")
def release(request, tmp_path_factory):
    return request.param, export(RELEASES[request.param], tmp_path_factory.mktemp("release").resolve())


@pytest.fixture
def switch_database(database, workers):
    """A function that points the test, and the processes it starts, at a new database. It returns its settings."""
    with contextlib.ExitStack() as stack:

        def switch():
            name = f"upgrade{next(_numbers)}"
            settings = database.server.create_database(name)
            if database.name == "sqlite":  # Django's 5 s is too short a wait for a busy machine.
                settings["OPTIONS"] = {"timeout": 30}
            stack.callback(database.server.drop_database, name)
            stack.enter_context(connected_to(settings))
            workers.database_settings = settings
            return settings

        yield switch
        workers.close()


@pytest.fixture
def old(release, switch_database, workers, board):
    switch_database()
    version = Version(*release, workers)
    version.manage("migrate")
    return version


@pytest.fixture
def new(old, workers):
    return Version("this checkout", ROOT, workers)
