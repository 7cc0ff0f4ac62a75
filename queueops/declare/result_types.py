"""For type checkers only: a job and a request that know the type of their task's result."""

from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from queueops.models import Job
    from queueops.rules.declarations import Duration
    from queueops.rules.requests import Request

    R_co = TypeVar("R_co", covariant=True)

    class JobOf(Job, Generic[R_co]):
        def get_result(self, timeout: Duration | None = None) -> R_co: ...

        async def aget_result(self, timeout: Duration | None = None) -> R_co: ...

    class RequestOf(Request, Generic[R_co]): ...
