from contextlib import closing

import pytest

from queueops.mail.testing import really_send
from tests.mail.server import Server


@pytest.fixture
def configure(settings):
    def change(changes):
        for name, value in changes.items():
            setattr(settings, name, value)

    return change


@pytest.fixture
def closed_server(configure):
    """The project's mail goes here, but it does not listen yet."""
    with closing(Server()) as server, really_send():
        configure(server.settings())
        yield server


@pytest.fixture
def server(closed_server):
    closed_server.listen()
    return closed_server
