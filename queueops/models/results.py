"""The methods of ``Job`` that wait for its result."""

from typing import TYPE_CHECKING, Any, cast

from queueops.rules.declarations import Duration

if TYPE_CHECKING:
    from queueops.models import Job


class WaitsForResult:
    def get_result(self, timeout: Duration | None = None) -> Any:
        """Wait for the job to complete, and return its result. Raises ``JobFailed`` or ``TimeoutError``."""
        from queueops import results

        return results.wait(cast("Job", self), timeout)

    async def aget_result(self, timeout: Duration | None = None) -> Any:
        from queueops import results

        return await results.wait_async(cast("Job", self), timeout)
