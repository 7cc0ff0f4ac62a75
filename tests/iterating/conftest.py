from tests.workflows.scripts import deploy  # noqa: F401
