"""A job, and the key that makes enqueuing it idempotent."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired, TypedDict

from django.db import models
from django.db.models import F, Q

from queueops.fields import InstantField, NameField, PartialIndex, TenantField, to_micros
from queueops.models import services
from queueops.models.base import QueueManager, QueueModel, QueueQuerySet
from queueops.models.columns import choices_of, job_link
from queueops.rules import public_ids
from queueops.rules.arguments.payloads import decode_meta
from queueops.rules.declarations import Duration
from queueops.rules.flow import Flow, GateName, decode
from queueops.rules.options import Limit, Policy
from queueops.rules.states import FINISHED, STOPPED, Reason, State

if TYPE_CHECKING:
    from queueops.models.batches import Batch
    from queueops.models.history import Event, Log

_LANES_IN_ORDER = ["queue", "-priority", "tenant", "run_after", "id"]  # see store/jobs/lanes.py


def _check(name: str, condition: Q) -> models.CheckConstraint:
    return models.CheckConstraint(name=f"queueops_job_{name}", condition=condition)


class PrunedResult:
    """In place of the result of a job that completed and has been pruned. None would pass for a real result."""

    def __repr__(self) -> str:
        return "<the job completed, and its result has been pruned>"

    def __bool__(self) -> bool:
        return False


class Keywords(dict[str, Any]):
    """A job's keyword arguments. A look-up by name also finds one that went by position or was left to its default."""

    def __init__(self, task: str, args: list[Any], kwargs: dict[str, Any]) -> None:
        super().__init__(kwargs)
        self._task, self._args = task, args

    def __missing__(self, name: str) -> Any:
        return self._others()[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._others()

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _others(self) -> dict[str, Any]:
        return services.results.arguments_by_name(self._task, self._args)


Deleted = tuple[int, dict[str, int]]  # as Django has it: how many rows in all, and of each model


def _delete(job_ids: Iterable[int], actor: str, note: str) -> Deleted:
    deleted = services.erasure.delete(job_ids, actor=actor, note=note)
    return deleted.total(), dict(deleted)


class JobQuerySet(QueueQuerySet["Job"]):
    def delete(self, *, actor: str = "", note: str = "") -> Deleted:
        """As ``Job.delete``. If one job is refused, none is deleted."""
        deleted = _delete(list(self.values_list("pk", flat=True)), actor, note)
        self._result_cache = None
        return deleted

    delete.alters_data = True  # type: ignore[attr-defined]


class JobManager(QueueManager["Job"]):
    _queryset_class = JobQuerySet

    if TYPE_CHECKING:  # for `delete(actor=...)`

        def all(self) -> JobQuerySet: ...
        def filter(self, *args: Any, **kwargs: Any) -> JobQuerySet: ...
        def exclude(self, *args: Any, **kwargs: Any) -> JobQuerySet: ...


class Progress(TypedDict):
    """What a handler last gave to `context.progress`."""

    done: float
    total: float | None
    note: str
    data: NotRequired[Any]
    celery: NotRequired[str]  # what a Celery task gave to `update_state`, as its result backend writes that


class Job(QueueModel):
    """A stored call of a task. Query it as any model, but change it only through the functions of `queueops`.

    An instance shows the job as it was read. Call `refresh_from_db()` to see what has become of it.

    Attributes:
        id (int): It counts up, so it can be guessed. Give visitors `public_id`.
        task (str): The task's name.
        queue (str): The queue's name.
        priority (int): Higher goes first.
        tenant (str): `meta["tenant"]` as text. It is empty if the job has none.
        state (str): `scheduled`, `suspended`, `ready`, `blocked`, `running`, `completed`, `cancelled`, `dead` or
            `quarantined`.
        reason (str): Why it is in that state, such as `error`, `timeout` or `uncertain`. It may be empty.
        attempts (int): How many it has used, of `max_attempts`, since its last requeue.
        key (str | None): Its idempotency key.
        error (str): The traceback of its last failure.
        progress (dict | None): `{"done": 40, "total": 100, "note": ""}`, from its current or last attempt.
            It has `data` too, if the handler gave any.
        enqueued_at (datetime): When it was stored.
        run_after (datetime): When it falls due, or last did.
        started_at (datetime | None): When its current or last attempt began.
        expires_at (datetime | None): If it is still waiting then, it never starts.
        awaits (str | None): The step in which it waits, or in which it last waited or yielded.
        wakes_at (datetime | None): When that wait ends at the latest, if it has a deadline.
        hook_of (int | None): For the job of an `on_failure` or `on_cancel` task, the id of the job that ended.
        events (Manager): Its timeline. Each `Event` has `at`, `kind`, `state`, `reason`, `actor` and `note`.
        logs (Manager): What each attempt has logged, as `text`.
        pruned (bool): An enqueue has found only its idempotency key, since the job itself has been pruned.
    """

    pruned = False

    if TYPE_CHECKING:  # Django adds these, and type checkers without its plugin cannot know.
        id: int
        events: "models.Manager[Event]"
        logs: "models.Manager[Log]"

    # The request
    task: "models.Field[Any, str]" = NameField(max_length=255)
    queue: "models.Field[Any, str]" = NameField(max_length=100)
    priority = models.SmallIntegerField()
    payload = models.TextField(help_text="[args, kwargs] as ASCII JSON.")
    key: "models.Field[Any, str | None]" = NameField(max_length=255, null=True)
    nonce = models.BigIntegerField(help_text="Random. With the id, it stands in for a key that was not given.")
    backend = models.CharField(max_length=100, null=True, help_text="The django.tasks backend that enqueued it.")
    enqueued_at: "models.Field[Any, datetime]" = InstantField()
    meta_json = models.TextField(null=True, help_text="An object as ASCII JSON. NULL: it is empty.")
    tenant: "models.Field[Any, str]" = TenantField(
        max_length=255, db_default="", help_text="The tenant in its meta, as text. Empty: it has none."
    )
    hook_of = models.BigIntegerField(null=True, help_text="The id of the job whose on_failure this is.")
    batch_id = models.BigIntegerField(null=True, help_text="The batch of which it is a member.")
    envelope = models.TextField(null=True, help_text="What the library that sent it needs besides the arguments.")

    # The policy
    max_attempts = models.IntegerField()
    provisional = models.BooleanField(help_text="The task was unknown at enqueue, so max_attempts is a default.")
    known = models.BooleanField(default=False, help_text="Whether its enqueuer had the task.")
    on_crash = models.CharField(max_length=10)
    backoff_base = models.FloatField()
    backoff_max = models.FloatField()
    timeout = models.FloatField(null=True)
    has_own_timeout = models.BooleanField(null=True, help_text="It was sent with a timeout, which deploys leave.")
    on_timeout = models.CharField(max_length=10, null=True, help_text="dead, fail or discard. NULL: it is retried.")
    on_end = models.TextField(null=True, help_text="The task that tells its library of an ending, as JSON.")
    # This holds the on_cancel task too; see rules/failures/hooks.py.
    on_failure = models.TextField(null=True, help_text="The task to enqueue if it fails, and its options, as JSON.")
    flow_json = models.TextField(null=True, help_text="Its line, rate, limit and unique value, as JSON.")
    expires_at: "models.Field[Any, datetime | None]" = InstantField(
        null=True, help_text="If it is still waiting then, it never starts."
    )

    # Where it is
    state: "models.Field[Any, str]" = NameField(max_length=11, choices=choices_of(State))
    reason = models.CharField(max_length=12, choices=choices_of(Reason), db_default="")
    run_after: "models.Field[Any, datetime]" = InstantField()
    first_due_at = InstantField(
        null=True, help_text="Its tick, or its run_after at its first attempt. NULL: run_after."
    )
    changed_at: "models.Field[Any, datetime]" = InstantField(help_text="When the state last changed.")
    attempts = models.IntegerField(db_default=0)
    crashes = models.IntegerField(db_default=0, help_text="In a row.")
    precaution = models.CharField(max_length=20, null=True, help_text="What an earlier attempt asks of the next.")
    cancel_requested = models.BooleanField(db_default=False)
    awaits: "models.Field[Any, str | None]" = NameField(
        max_length=100, null=True, help_text="The step in which it waits, or last did."
    )
    wakes_at: "models.Field[Any, datetime | None]" = InstantField(null=True, help_text="The deadline of that wait.")
    gate = NameField(
        max_length=10,
        null=True,
        choices=choices_of(GateName),
        help_text="What holds it while it is blocked. While it is ready or running, what counts it.",
    )
    gate_key = NameField(max_length=255, null=True, help_text="Which line, rate or limit that is.")

    # The current or last attempt
    worker = NameField(max_length=100, db_default="")
    token = models.BigIntegerField(null=True)
    lease_expires_at = InstantField(null=True)
    owner_may_be_active = models.BooleanField(
        null=True, help_text="It was quarantined, outside any step, from a worker not known to have ended."
    )
    started_at: "models.Field[Any, datetime | None]" = InstantField(null=True)
    progress: "models.Field[Any, Progress | None]" = models.JSONField(
        null=True, help_text="An object with done, total and note."
    )
    result_json = models.TextField(null=True)
    error = models.TextField(db_default="")
    cause = models.CharField(max_length=16, null=True, help_text="The fingerprint of its last failure's Cause.")

    objects: ClassVar[JobManager] = JobManager()

    class Meta:
        default_permissions = ("add", "view")
        permissions = [("operate_job", "Can requeue, cancel and resolve jobs, and control queues and workers")]
        # Each index that holds a job costs throughput at every transition, hence so few, and mostly partial.
        indexes = [
            PartialIndex(name="queueops_ready", fields=_LANES_IN_ORDER, only=Q(state="ready")),
            PartialIndex(name="queueops_scheduled", fields=["run_after"], only=Q(state="scheduled")),
            # Not made on MySQL, where queueops_ready has the rows of every state and serves as well.
            PartialIndex(name="queueops_due", fields=_LANES_IN_ORDER, only=Q(state="scheduled")),
            PartialIndex(
                name="queueops_gated",
                fields=["state", "gate", "gate_key", "queue", "-priority", "run_after", "id"],
                only=Q(gate__isnull=False),
            ),
            PartialIndex(
                name="queueops_failing", fields=["state", "cause", "changed_at", "id"], only=Q(cause__isnull=False)
            ),
            PartialIndex(name="queueops_tenant", fields=["tenant", "state", "changed_at", "id"], only=Q(tenant__gt="")),
            models.Index(name="queueops_recent", fields=["state", "changed_at", "id"]),
            models.Index(name="queueops_census", fields=["state", "queue", "task", "changed_at", "id"]),
        ]
        constraints = [
            _check("known_state", Q(state__in=[state.value for state in State])),
            _check(
                "leased_when_running",
                Q(state="running", token__isnull=False, lease_expires_at__isnull=False) & ~Q(worker="")
                | ~Q(state="running") & Q(token__isnull=True, lease_expires_at__isnull=True),
            ),
            _check("attempts", Q(attempts__gte=0, max_attempts__gte=1, attempts__lte=F("max_attempts"))),
            _check("priority", Q(priority__range=(-100, 100))),
            _check("blocked_at_a_gate", ~Q(state="blocked") | Q(gate__isnull=False, gate_key__isnull=False)),
            _check("stopped_for_a_reason", ~Q(state__in=[state.value for state in STOPPED]) | ~Q(reason="")),
        ]

    def __str__(self) -> str:
        return f"{self.task} #{self.pk}"

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        if not self.pruned:
            super().refresh_from_db(*args, **kwargs)

    def delete(self, using: Any = None, keep_parents: bool = False, *, actor: str = "", note: str = "") -> Deleted:
        """Cancel the job if it is unfinished, and remove all that is stored of it, its key included.

        Raises:
            InvalidTransition: It is running or quarantined, is a member of a batch that a job waits for, or has
                started and its `on_cancel` task has yet to run.
        """
        if not self.pruned:
            return _delete([self.pk], actor, note)
        services.erasure.forget_key(self.key or "")
        return 0, {}

    @property
    def public_id(self) -> str:
        """An id that cannot be guessed, for URLs. `queueops.get_job` finds the job by it, until that is pruned."""
        if self.pruned:
            return public_ids.of_pruned_job(self.id)
        return public_ids.of_job(self.id, self.nonce, to_micros(self.enqueued_at))

    @property
    def args(self) -> list[Any]:
        """The arguments that went by position."""
        services.results.note_arguments_read(self)
        return list(json.loads(self.payload)[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments. If this process has the task, a name also finds a positional one or a default."""
        services.results.note_arguments_read(self)
        return Keywords(self.task, *json.loads(self.payload))

    @property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=...)` and middleware gave it."""
        return decode_meta(self.meta_json)

    @property
    def result(self) -> Any:
        """What the handler returned, as JSON has it. It is `None` until the job has completed."""
        if self.pruned and self.state == State.COMPLETED:
            return PrunedResult()
        return None if self.result_json is None else services.results.as_given(json.loads(self.result_json))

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
    def suspended(self) -> bool:
        """Whether it waits in a workflow, or for its batch."""
        return self.state == State.SUSPENDED

    @property
    def finished_at(self) -> datetime | None:
        """When it became completed, cancelled, dead or quarantined."""
        return self.changed_at if self.state in FINISHED + STOPPED else None

    def batch_of(self, step: str) -> "Batch | None":
        """The children of this workflow's `gather` or `run` of that name, or `None` if it has not got there yet."""
        from queueops.models.batches import Batch

        return Batch.objects.filter(waiter_id=self.id, step=step).first()

    def get_result(self, timeout: Duration | None = None) -> Any:
        """Wait for the job to complete, and return its result.

        Args:
            timeout: Seconds or a `timedelta`. With 0 it only looks, and with `None` it waits for as long as it takes.

        Raises:
            JobFailed: The job is dead, cancelled or quarantined.
            TimeoutError: It has not ended in time. It goes on.
            Job.DoesNotExist: It was pruned, or its enqueue was rolled back.
            TransactionManagementError: It would have to wait inside a transaction.
        """
        return services.results.wait(self, timeout)

    async def aget_result(self, timeout: Duration | None = None) -> Any:
        """`get_result` for async code."""
        return await services.results.wait_async(self, timeout)


class Key(QueueModel):
    """An idempotency key. In a table of its own it outlives its job, and a lock on it never blocks a heartbeat."""

    digest = models.CharField(max_length=64, primary_key=True)
    job = job_link("+")
    task = NameField(max_length=255)
    payload_digest = models.CharField(max_length=64)
    max_attempts = models.IntegerField()
    meta_digests = models.TextField(default="{}", help_text="JSON, by name.")
    tells_unset = models.BooleanField(
        null=True, help_text="Its payload tells a model's unset fields from set ones. NULL: it has them all as set."
    )
    finished_as = models.CharField(max_length=11, null=True, help_text="Its job's last state, once that is pruned.")
    finished_at = InstantField(null=True, help_text="When its job finished, once that is pruned.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_key_finished", fields=["finished_at"])]

    def __str__(self) -> str:
        return self.digest
