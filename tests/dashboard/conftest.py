import pytest

from queueops.dashboard.shell import rendering
from queueops.models import Event, Job, Log, Step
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


@pytest.fixture(autouse=True)
def templates_read_no_unmasked_text(monkeypatch):
    """A template tries `row["name"]` before `row.name`, so this sees all that any page reads of a stored row."""

    def guard(unmasked):
        def look_up(row, name):
            assert name not in unmasked, f"A template reads {name} of a {type(row).__name__}; use display.shown."
            raise KeyError(name)

        return look_up

    of_jobs = "payload head args kwargs meta meta_json key result result_json error progress awaits flow limit"
    for model, unmasked in {Job: of_jobs, Step: "name result_json", Event: "step note detail", Log: "text"}.items():
        monkeypatch.setattr(model, "__getitem__", guard(unmasked.split()), raising=False)
