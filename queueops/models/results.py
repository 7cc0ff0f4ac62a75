"""Waiting for a job's result."""

from typing import Any


class WaitsForResult:
    """The part of ``Job`` that waits."""

    def get_result(self, timeout: float | None = None) -> Any:
        raise NotImplementedError

    async def aget_result(self, timeout: float | None = None) -> Any:
        raise NotImplementedError
