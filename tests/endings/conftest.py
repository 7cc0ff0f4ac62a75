import pytest

from queueops import registry


@pytest.fixture
def own_registry(monkeypatch):
    """The tasks that the test declares are forgotten afterwards."""
    registry.discover()
    monkeypatch.setattr(registry, "_tasks", dict(registry._tasks))
