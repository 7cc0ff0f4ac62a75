import pytest

from tests.alerts.webhook import Webhook


@pytest.fixture
def webhooks():
    """Call it for each stand-in that the test needs."""
    started = []

    def start(status=200):
        started.append(Webhook(status))
        return started[-1]

    yield start
    for each in started:
        each.close()
