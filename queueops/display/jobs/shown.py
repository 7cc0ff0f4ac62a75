"""A job, and its steps and events, as the interfaces get them: every text is masked, and the rest cannot be reached.

What a job writes is masked as it is stored. But its payload, key, results and step names are stored as they were given,
and so are the errors of old releases.
"""

import json
from functools import cached_property
from typing import Any

from queueops import registry
from queueops.display import flow, words
from queueops.display.jobs import history, payloads
from queueops.display.jobs.payloads import readable
from queueops.fields import to_micros
from queueops.masking import mask_for_texts, mask_of
from queueops.models import Event, Job, Step
from queueops.queries.jobs import aliases
from queueops.rules import public_ids
from queueops.rules.arguments.payloads import LARGE
from queueops.rules.failures import hooks
from queueops.rules.foreign import followers_of
from queueops.rules.secrets.masks import MASKED, Mask, load
from queueops.rules.states import Kind
from queueops.rules.text import storable
from queueops.rules.workflows import Failure
from queueops.store.attempts import late_outcomes


class _Shown:
    _HARMLESS: frozenset[str]  # the row's attributes that hold nothing which the job was given
    _row: Any

    def __getattr__(self, name: str) -> Any:
        if name not in self._HARMLESS:
            raise AttributeError(f"{type(self).__name__} has no {name}. If that can hold a secret, add it masked.")
        return getattr(self._row, name)

    def __str__(self) -> str:
        return str(self._row)


class ShownJob(_Shown):
    _HARMLESS = frozenset(
        {"id", "task", "queue", "priority", "enqueued_at", "batch_id", "state", "reason", "suspended", "cause"}
        | {"run_after", "changed_at", "started_at", "finished_at", "expires_at", "wakes_at", "lease_expires_at"}
        | {
            "token",
            "worker",
            "attempts",
            "max_attempts",
            "crashes",
            "cancel_requested",
            "timeout",
            "on_crash",
            "backend",
            "tenant",
            "first_due_at",
        }
    )
    _row: Job

    def __init__(self, job: Job) -> None:
        self._row = job

    def text(self, said: str) -> str:
        """For a text that may quote the job."""
        return said and self._mask.text(said)

    def value(self, stored: str, indent: int | None = None, step: str = "") -> str:
        """A result or a traceback. JSON that was cut to fit can no longer be masked, so it is withheld."""
        if (value := load(stored)) is not None:
            return readable(self._mask.knowing(value, step).value(value), indent)
        return "A result too large to show." if stored.startswith(("{", "[")) else self.text(stored)

    def step(self, step: Step) -> "ShownStep":
        return ShownStep(step, self)

    def event(self, event: Event) -> "ShownEvent":
        return ShownEvent(event, self)

    @property
    def arguments(self) -> str:
        """As they would be written in a call, cut to a line."""
        return "a large payload" if len(getattr(self._row, "head", "")) >= LARGE else payloads.as_call(self._mask)

    @property
    def call(self) -> Any:
        """``[args, kwargs]``, or None if the row is damaged."""
        return mask_of(self._row).payload

    @property
    def payload(self) -> str:
        return payloads.as_json(mask_of(self._row))

    def meta(self, indent: int | None = None) -> str:
        """Empty for a job without any."""
        return readable(meta, indent) if (meta := self._mask.meta) else ""

    def result(self, indent: int | None = None) -> str:
        task = registry.find_available(self.task)
        if self._row.result_json and task and task.converter and task.converter.returns_secret():
            return MASKED
        return self.value(self._row.result_json or "", indent)

    @property
    def key(self) -> str:
        return self.text(self._row.key or "")

    @property
    def context_key(self) -> str:
        row = self._row
        return self.text(row.key or public_ids.default_key(row.id, row.nonce, to_micros(row.enqueued_at)))

    @property
    def awaits(self) -> str:
        return self.text(self._row.awaits or "")

    @property
    def error(self) -> str:
        return self.text(self._row.error)

    @property
    def error_was_stored_masked(self) -> bool:
        return self.error == self._row.error

    @property
    def progress(self) -> dict[str, Any] | None:
        if not (progress := self._row.progress):
            return None
        done, total, note = progress["done"], progress["total"], self.text(progress["note"])
        if done is None:  # Another library has given only a state.
            return {"done": None, "total": None, "amount": note, "note": ""}
        return {"done": done, "total": total, "amount": words.share_done(done, total), "note": note}

    @property
    def progress_data(self) -> str:
        """Empty if the handler gave none."""
        data = self._row.progress.get("data") if self._row.progress else None
        return "" if data is None else readable(self._mask.value(data), None)

    @property
    def aliases(self) -> list[tuple[str, str]]:
        """Each kind, with its name."""
        found = aliases.of_job(self.id) if self._row.on_end else []
        return [(alias.kind, self.text(alias.name)) for alias in found]

    @property
    def on_cancel(self) -> str:
        """The name of that task, if it has one."""
        hook = hooks.decode(self._row.on_failure).on_cancel
        return hook.task if hook and not self._row.hook_of else ""

    @property
    def followers(self) -> str:
        """What another library has waiting for its result."""
        return followers_of(self._row.on_end)

    @property
    def flow_facts(self) -> dict[str, str]:
        return {heading: self.text(fact) for heading, fact in flow.facts(self._row).items()}

    @cached_property
    def _mask(self) -> Mask:
        return mask_for_texts(self._row)


class ShownStep(_Shown):
    _HARMLESS = frozenset(
        {"id", "kind", "worker", "started_at", "finished_at", "until", "batch_id", "owner_left", "failure"}
    )
    _row: Step

    def __init__(self, step: Step, job: ShownJob) -> None:
        self._row, self._job = step, job

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self._job.text(self._row.name)

    @property
    def reference(self) -> str:
        """How an answer names the step: by its number, if its name holds a secret."""
        return self.name if self.name == self._row.name else f"#{self.id}"

    @property
    def state(self) -> str:
        return history.step_state(self._row, self._job._row)

    @property
    def whole_result(self) -> str:
        if self._row.failure == Failure.KEPT:
            raised = json.loads(self._row.result_json or "{}").get("raised")
            return f"{f'It raised {raised}' if raised else 'It was cancelled'}, and the handler went on without it."
        return self._job.value(self._row.result_json or "", step=self._row.name)

    @property
    def result(self) -> str:
        return storable(self.whole_result, 300)

    @cached_property
    def report(self) -> "ShownEvent | None":
        """What its worker said of it after losing the job."""
        report = late_outcomes.of_step(self._row)
        return self._job.event(report) if report else None


class ShownEvent(_Shown):
    _HARMLESS = frozenset({"id", "job_id", "at", "kind", "state", "reason", "actor", "token", "attempt", "happened"})
    _row: Event

    def __init__(self, event: Event, job: ShownJob) -> None:
        self._row, self._job = event, job

    @property
    def step(self) -> str:
        return self._job.text(self._row.step)

    @property
    def note(self) -> str:
        return self._job.text(self._row.note)

    def detail(self, indent: int | None = None) -> str:
        return self._job.value(self._row.detail, indent, self._row.step if self.kind == Kind.LATE_OUTCOME else "")

    @property
    def other_id(self) -> str:
        """Of the job or batch that its detail names, if it does."""
        return self._row.detail if self._row.detail.isdigit() else ""

    @property
    def reported_result(self) -> str:
        """Of a late outcome, cut to a line."""
        return storable(self._job.value(late_outcomes.result_of(self._row) or "", step=self._row.step), 200)
