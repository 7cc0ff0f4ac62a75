from contextlib import closing

import pytest

from tests.middleware.receiver import Receiver


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver
