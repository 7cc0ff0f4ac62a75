import pytest

from tests.site.standalone import Site


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site
