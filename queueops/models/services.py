"""What the methods of ``Job`` and ``Batch`` need from the layers above the models, which they do not import."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

from queueops.rules.declarations import Duration
from queueops.rules.workflows import BatchAction

if TYPE_CHECKING:
    from queueops.models import Batch, Job


class Results(Protocol):
    def wait(self, job: "Job", timeout: Duration | None) -> Any: ...
    async def wait_async(self, job: "Job", timeout: Duration | None) -> Any: ...
    def of_members(self, batch: "Batch", as_let_go: bool) -> list[Any]: ...
    def as_given(self, result: Any) -> Any: ...
    def note_arguments_read(self, job: "Job") -> None: ...
    def arguments_by_name(self, task_name: str, args: list[Any]) -> dict[str, Any]: ...


class Erasure(Protocol):
    def delete(self, job_ids: Iterable[int], *, actor: str, note: str) -> Counter[str]: ...
    @property
    def forget_key(self) -> Callable[[str], None]: ...


class BatchActions(Protocol):
    def act(self, batch_id: int, action: BatchAction, *, actor: str, note: str, despite_amends: bool) -> None: ...


# `QueueopsConfig.ready` sets each of these to the module of that name.
results: Results
erasure: Erasure
batch_actions: BatchActions
