"""The values that pass between the store, its vendors and a worker. Tuples, because there is one or more per job."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

from queueops.rules import public_ids
from queueops.rules.failures.endings import Outcome
from queueops.rules.flow import Flow, Hold, decode
from queueops.rules.options import Limit, Policy
from queueops.rules.states import Kind, State
from queueops.rules.step_calls import StepCall

ClaimId = tuple[int, int]  # a job's id and a token; the claims of one cycle share their token


class JobTerms(NamedTuple):
    """The columns that are given at insert, apart from the payload. The jobs of a batch mostly share them."""

    task: str
    queue: str
    priority: int
    key: str | None
    backend: str | None
    max_attempts: int
    provisional: bool
    known: bool
    on_crash: str
    backoff_base: float
    backoff_max: float
    timeout: float | None
    on_timeout: str | None
    on_failure: str | None
    gate: str | None
    gate_key: str | None
    flow_json: str | None
    expires_at: int | None
    meta_json: str | None
    tenant: str
    hook_of: int | None
    batch_id: int | None
    awaits: str | None
    state: str
    envelope: str | None = None
    on_end: str | None = None
    has_own_timeout: bool | None = None


class NewJob(NamedTuple):
    payload: str
    terms: JobTerms
    due: int | None  # microseconds; None for `delay` microseconds from now
    delay: int

    def run_after(self, now: int) -> int:
        return now + self.delay if self.due is None else self.due


class JobRow(NamedTuple):
    """What a decision needs to know of a job: its row without the large columns. Times are in microseconds."""

    id: int
    task: str
    queue: str
    priority: int
    state: str
    reason: str
    run_after: int
    changed_at: int
    attempts: int
    max_attempts: int
    crashes: int
    cancel_requested: bool
    worker: str
    token: int | None
    lease_expires_at: int | None
    on_crash: str
    backoff_base: float
    backoff_max: float
    timeout: float | None
    gate: str | None
    gate_key: str | None
    precaution: str | None
    on_timeout: str | None
    on_failure: str | None
    flow_json: str | None
    expires_at: int | None
    batch_id: int | None
    awaits: str | None
    wakes_at: int | None
    on_end: str | None
    tenant: str

    @property
    def policy(self) -> Policy:
        return Policy(
            self.on_crash, self.backoff_base, self.backoff_max, self.timeout, self.on_timeout, self.on_failure
        )

    @property
    def flow(self) -> Flow | None:
        return decode(self.flow_json) if self.flow_json else None

    @property
    def limit(self) -> Limit | None:
        return decode(self.flow_json).limit if self.flow_json else None

    @property
    def hold(self) -> Hold | None:
        if self.state == State.BLOCKED and self.gate and self.gate_key:
            return Hold(self.gate, self.gate_key)
        return None

    def leased_at(self, now: int) -> bool:
        return self.lease_expires_at is not None and self.lease_expires_at > now


class Candidate(NamedTuple):
    """A job with the further columns that a claim reads."""

    job: JobRow
    payload: str
    key: str | None
    nonce: int
    backend: str | None
    enqueued_at: int
    provisional: bool
    meta_json: str | None
    envelope: str | None
    has_own_timeout: bool | None
    first_due_at: int | None


class LaneShare(NamedTuple):
    """How many ready jobs a claim wants of one tenant."""

    queue: str
    priority: int
    tenant: str
    behind: JobRow | None  # None: from the first
    jobs: int


class NewEvent(NamedTuple):
    """The columns of an ``Event``. Its texts have been through ``storable``."""

    job_id: int
    at: int
    kind: Kind
    state: str = ""
    reason: str = ""
    actor: str = ""
    token: int | None = None
    attempt: int | None = None
    step: str = ""
    note: str = ""
    detail: str = ""
    exception: str = ""


class Change(NamedTuple):
    """What was decided for one job, which this transaction holds locked."""

    job: JobRow  # as it was read
    values: Mapping[str, Any]  # by column
    event: NewEvent | None = None

    @property
    def after(self) -> JobRow:
        """The job's row once this change is applied."""
        changed = {name: value for name, value in self.values.items() if name in JobRow._fields}
        return self.job._replace(**changed)


class Survey(NamedTuple):
    """What a worker needs to know before it claims."""

    registered: bool  # and not asked to stop
    queues: list[str]  # with ready jobs, and not paused
    next_due: int | None  # of the earliest scheduled job
    next_timers: Sequence[int | None]  # the earliest of each kind in MAKE_WORK
    paused: Collection[str]  # queues
    last_pause: int | None  # when a task or a tenant was last paused, if any may still be
    has_tenants: bool  # some job has one


class Claim(NamedTuple):
    """One attempt at one job. Only a write that shows its token, in time, is accepted."""

    job_id: int
    token: int
    worker: str
    task: str
    queue: str
    payload: str
    given_key: str | None
    backend: str | None
    attempt: int
    crashes: int
    timeout: float | None
    waited: float
    precaution: str | None = None
    alone: bool = False  # the job needs an executor of its own
    repeatable: bool = True  # the attempt may be killed for another job's sake, because it can simply start again
    max_attempts: int = 1
    on_crash: str = "retry"
    on_timeout: str | None = None
    meta: str | None = None  # JSON
    first: bool = True  # the job has never been claimed; a snooze or a requeue makes `attempt` 1 again
    has_waited: bool = False  # for a batch, a value or a time, or for its next turn in an iteration
    priority: int = 0
    can_wait: bool = False  # nothing about the job itself forbids prefetching it
    prefetched: bool = False
    envelope: str | None = None
    due_at: int | None = None  # microseconds; None outside a job
    nonce: int = 0
    enqueued_at: int = 0

    @property
    def key(self) -> str:
        """Worked out only when it is asked for, since most jobs never need one."""
        return self.given_key or public_ids.default_key(self.job_id, self.nonce, self.enqueued_at)

    @property
    def id(self) -> ClaimId:
        return self.job_id, self.token

    def event(self, at: int, kind: Kind, *, step: str = "", note: str = "", detail: str = "") -> NewEvent:
        """An event of this attempt that changes no state."""
        return NewEvent(self.job_id, at, kind, "", "", self.worker, self.token, self.attempt, step, note, detail)


class Report(NamedTuple):
    """An attempt that has ended."""

    claim: Claim
    outcome: Outcome
    seconds: float = 0
    maybe_in_step: bool = False  # if not, the database need not be asked for open steps
    outlived: bool = False  # by something that the attempt started, which may still be doing the work of a step
    tracker_event: str | None = None  # JSON for an error tracker, which is never stored
    committed: bool = False  # The job has completed itself, in its handler's transaction.


class Settled(NamedTuple):
    report: Report
    state: State | None  # None: the lease was lost, and the outcome was kept only as evidence


class Output(NamedTuple):
    """What a running attempt says about itself."""

    claim: Claim
    log: str  # all of it so far, so that saving twice does no harm
    progress: dict[str, Any] | None
    is_under_way: bool = False  # The job was prefetched, and has been running for a while.


class StepAction(StrEnum):
    START = auto()
    FINISH = auto()  # the side effect happened
    UNDO = auto()  # the side effect did not happen
    # What a check says of a step that an earlier attempt left open.
    FOUND = auto()  # the side effect happened
    RESTART = auto()  # the side effect did not happen, and is to start again
    DOUBT = auto()
    # For the calls other than `once`.
    REACH = auto()
    SAVE = auto()  # a checkpoint's result
    FAIL = auto()  # a checkpoint's error
    # For a step that has failed, and that the handler has gone on from.
    KEEP_ERROR = auto()
    RELEASE_ERROR = auto()
    # The rest name no step.
    BEGIN = auto()  # The worker asks whether the handler of a job that runs alone may be called.
    LIST_SECRETS = auto()  # The text is a JSON list of secrets, for the job's meta.
    RECALL = auto()  # The attempt asks for the record of all the job's steps.
    RECALL_RESULTS = auto()  # It asks for results that the record has left out. The text is a JSON list of steps.


SIDE_EFFECT_ACTIONS = frozenset({StepAction.START, StepAction.RESTART, StepAction.FINISH, StepAction.UNDO})


class Mark(NamedTuple):
    """What an attempt says about one of its steps."""

    claim: Claim
    action: StepAction
    step: str
    text: str | None = None  # a result as JSON (None if it cannot be stored), a reason, or when a wait ends
    kind: str | None = None  # a StepKind; None for `once`
    has_check: bool = False
    call: StepCall = StepCall()


class Permit(StrEnum):
    OK = auto()
    DONE_BEFORE = auto()
    FAILED_BEFORE = auto()
    LEFT_OPEN = auto()  # by an earlier attempt
    WAIT = auto()
    OVER_LIMIT = auto()
    REFUSED = auto()  # the result says why
    CANCELLED = auto()
    LOST = auto()


class StepReply(NamedTuple):
    """What the store says to a step's mark."""

    permit: Permit
    result: str | None = None
    record: "StepRecord | None" = None
    recalled: "Mapping[str, StepReply] | None" = None  # by step, for RECALL_RESULTS


class StoredStep(NamedTuple):
    name: str
    kind: str | None
    call: StepCall
    is_finished: bool
    reply: StepReply | None  # None: the store must be asked
    started: int  # the id of an event
    ended: int | None  # the id of an event


class StepRecord(NamedTuple):
    """What earlier attempts have stored of a job's steps."""

    steps: Sequence[StoredStep] = ()
    tried: frozenset[str] = frozenset()  # the names of all that have ever started, though some have left no row
    left_out: Mapping[str, int] = {}  # by step, the size of a result that is too large to come with the record
