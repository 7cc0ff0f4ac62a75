"""Finding the optional programs that tests use, and skipping where they are absent."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

REQUIRE_ALL = "QUEUEOPS_TEST_REQUIRE_ALL"
NOT_INSTALLED = "not installed: "


def find_program(*names):
    """The path of the first of these programs that is installed, or None."""
    # Debian keeps PostgreSQL off the PATH, and sbin off an ordinary user's.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    path = os.pathsep.join([*map(str, postgres), os.environ.get("PATH", ""), "/usr/sbin", "/usr/libexec"])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def skip_missing(what):
    if os.environ.get(REQUIRE_ALL):
        pytest.fail(f"{NOT_INSTALLED}{what}, and {REQUIRE_ALL} is set", pytrace=False)
    pytest.skip(NOT_INSTALLED + what)


def require_program(*names):
    return find_program(*names) or skip_missing(names[0])


def require_module(name, extra):
    if not find_spec(name):
        skip_missing(f"{name} (pip install -e '.[{extra}]')")
