from tests.endings.conftest import own_registry  # noqa: F401
