import pytest

from tests.dashboard.situations import client_with


@pytest.fixture
def operator(db):
    return client_with("view_job", "operate_job", "add_job")


@pytest.fixture
def viewer(db):
    return client_with("view_job", name="vera")
