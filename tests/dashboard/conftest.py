import pytest

from queueops.dashboard import rendering
from tests.dashboard.situations import client_with


@pytest.fixture
def operator(db):
    return client_with("view_job", "operate_job", "add_job")


@pytest.fixture
def viewer(db):
    return client_with("view_job", name="vera")


class Undefined(str):
    """Django looks for "%s" in its stand-in for an undefined variable, and then puts the variable's name there."""

    def __mod__(self, name):
        pytest.fail(f"A template uses the undefined variable {name}.")


@pytest.fixture(autouse=True)
def undefined_variables_fail(monkeypatch):
    monkeypatch.setattr(rendering.engine().engine, "string_if_invalid", Undefined("%s"))
