"""What a gate must be able to say."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from queueops.rules.options import Limit
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor


class DueJob(Protocol):
    """A stored job, or the request for one."""

    @property
    def queue(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def limit(self) -> Limit | None: ...


class Gate(Protocol):
    """A rule that holds jobs back. It is asked about many jobs at once, and runs no statement for jobs without it.

    Only ``refuse`` enforces the rule. The other methods keep held jobs off the claim's path, and may be wrong for a
    moment: the claim catches a job that is wrongly ready, and the sweep one that is wrongly blocked.
    """

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> set[int]:
        """The positions of the jobs that should wait as blocked now that they are due. It takes no lock."""

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> set[int]:
        """The ids of the candidates that must not start. The answer holds until this transaction ends."""

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        """Lock the blocked jobs for which these changes have made room. It waits for no lock."""

    def stranded(self) -> Iterator[list[int]]:
        """The ids of blocked jobs that have room although nothing released them, a few at a time."""
