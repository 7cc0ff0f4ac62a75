"""What a gate must be able to say."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

from queueops.rules.flow import Flow, GateName
from queueops.rules.flow.flow_keys import FlowKeys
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
    @property
    def flow(self) -> Flow | None: ...


class HasFlowKeys(Protocol):
    @property
    def backend(self) -> str | None: ...
    @property
    def flow_keys(self) -> FlowKeys: ...


Deployed = Callable[[str], HasFlowKeys | None]  # finds a task in this process's code


class Gate(Protocol):
    """A rule that holds jobs back. A gate is asked about many jobs at once, and only those it has a key for.

    Only ``refuse`` enforces the rule. The other methods keep held jobs off the claim's path, and may be wrong for a
    moment: the claim catches a job that is wrongly ready, and a timer or the sweep one that is wrongly blocked.
    """

    name: GateName

    def key_of(self, job: DueJob) -> str | None:
        """The job's line, rate or limit, if it has one."""

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        """Whether each job should wait as blocked now that it is due. Takes no lock."""

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        """Whether each candidate must not start. Their keys are locked until this transaction ends."""

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        """Take note of these changes, and lock the jobs for which they have made room. Waits for no lock."""

    def recheck(self, tx: Vendor, keys: Collection[str], deployed: Deployed) -> list[JobRow]:
        """Lock the jobs of these keys that have room now. Waits for no lock."""

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Keys whose jobs have room although nothing released them, a few at a time."""
