"""The form for a stored schedule."""

from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings

from queueops import api, registry
from queueops.dashboard.shell.forms import JSONField, SeenForm, default_locale
from queueops.display.jobs.payloads import readable
from queueops.exceptions import InvalidJob
from queueops.models import StoredSchedule
from queueops.recurring.definitions import definition, mask_after_edit, mask_of, meta_to_keep, with_secrets_of
from queueops.rules import options
from queueops.rules.arguments import payloads
from queueops.rules.arguments.callables import job_signature
from queueops.rules.schedules import timing
from queueops.rules.schedules.timing import Timing
from queueops.rules.secrets import unmasking
from queueops.rules.secrets.masks import MASKED, load
from queueops.store import declarations
from queueops.store.schedules.stored_schedules import NEW, Definition

_CODE = {"class": "mono", "spellcheck": "false", "autocapitalize": "none"}
_OWN = "Empty: the task's own."


class TimingForm(forms.Form):
    cron = forms.CharField(
        required=False,
        max_length=255,
        help_text="Minute, hour, day, month and weekday.",
        widget=forms.TextInput({"placeholder": "0 9 * * MON", **_CODE}),
    )
    timezone = forms.CharField(
        label="Time zone", required=False, max_length=64, widget=forms.TextInput({"list": "zones"})
    )
    every = forms.FloatField(label="Or every", required=False, help_text="Seconds, in place of cron.")

    def timing_options(self) -> dict[str, Any]:
        values = self.cleaned_data
        if values["timezone"] and not values["cron"]:
            if values["every"] is None:
                return {}
            raise InvalidJob("A time zone goes with a cron expression. An interval has none, so clear that field.")
        given = {"cron": values["cron"], "timezone": values["timezone"], "every": values["every"]}
        return {name: value for name, value in given.items() if value not in (None, "")}

    def timing(self) -> Timing | None:
        return timing.of(timing.checked(self.timing_options()))


class ScheduleForm(TimingForm, SeenForm):
    name = forms.CharField(max_length=255, help_text="Anything that tells it from the others, such as digest:7.")
    task = forms.CharField(max_length=255, strip=False)
    kwargs = JSONField(
        label="Arguments",
        help_text="A JSON object of keyword arguments.",
        widget=forms.Textarea({"rows": 4, "placeholder": '{"customer_id": 7}', **_CODE}),
    )
    args = JSONField(label="Positional arguments", help_text="A JSON list.", widget=forms.TextInput(_CODE))
    overlap = forms.ChoiceField(
        label="If the last job is unfinished",
        required=False,
        choices={"allow": "Enqueue another", "skip": "Skip the tick"},
    )
    queue = forms.CharField(required=False, max_length=100, strip=False, help_text=_OWN)
    priority = forms.IntegerField(required=False, min_value=-100, max_value=100, help_text=_OWN)
    max_attempts = forms.IntegerField(
        label="Attempts", required=False, min_value=1, max_value=options.MAX_COUNT, help_text=_OWN
    )
    delay = forms.FloatField(required=False, min_value=0, help_text="Seconds after each tick.")

    def __init__(self, data: Any, old: StoredSchedule | None, initial: dict[str, Any]) -> None:
        super().__init__(data, initial={"seen": NEW, **(_shown(old) if old else {}), **initial})
        self.old = old
        self.tasks = _task_names() | ({old.task} if old else set())
        self.fields["task"].widget = forms.Select(
            {"required": True}, [("", "Choose a task"), *((name, name) for name in sorted(self.tasks))]
        )
        self.fields["seen"].widget = forms.HiddenInput()
        self.fields["timezone"].help_text = f"Of the cron. Empty: {settings.TIME_ZONE or 'UTC'}."
        if old:
            self.fields["name"].disabled = True
            self.fields["name"].strip = False  # type: ignore[attr-defined]
            self.fields["name"].help_text = ""
            if unmasking.is_masked(mask_of(old).payload):
                self.fields["kwargs"].help_text += f" Leave {MASKED} as it is to keep a secret."

    @default_locale()
    def definition(self) -> Definition:
        values = self.cleaned_data
        if values["task"] not in self.tasks:
            raise InvalidJob(f"Neither this process nor a running worker has a task named {values['task']}.")
        if not self.timing_options():
            raise InvalidJob("Say when it runs: give a cron expression, or a number of seconds.")
        task = api.get_task(values["task"])
        args, kwargs = self._arguments()
        if task.func:
            try:
                job_signature(task.func, task.takes_context).bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidJob(f"These arguments do not fit {task.name}: {error}.") from None
        task = task.using(
            queue_name=values["queue"] or None,
            run_after=values["delay"],
            meta=payloads.decode_meta(self.old.meta_json) if self.old else None,
            priority=values["priority"],
            max_attempts=values["max_attempts"],
        )
        try:
            request = task.request(args, kwargs)
        except InvalidJob as error:  # It may quote an argument that has just been unmasked.
            raise InvalidJob(self._masked(str(error))) from None
        found = definition(request, overlap=values["overlap"] or None, **self.timing_options())
        # An edit keeps the meta: the operator's own language or tenant has nothing to do with the schedule.
        if not self.old:
            return found
        return replace(found, meta_json=with_secrets_of(found.meta_json, meta_to_keep(self.old, found.payload)))

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        task, args, kwargs = (self.cleaned_data[name] for name in ("task", "args", "kwargs"))
        if not isinstance(kwargs, dict | None):
            raise InvalidJob('The arguments must be a JSON object, such as {"customer_id": 7}.')
        if not isinstance(args, list | None):
            raise InvalidJob("The positional arguments must be a JSON list, such as [7].")
        args, kwargs = args or [], kwargs or {}
        payloads.encode_call(args, kwargs)  # which refuses what is too large or too deep to go through
        if not (self.old and unmasking.is_masked([args, kwargs])):
            return args, kwargs
        if task != self.old.task:
            raise InvalidJob(f"A secret is not handed on to another task. Type its value in place of {MASKED}.")
        shown, real = mask_of(self.old).payload or [[], {}], load(self.old.payload) or [[], {}]
        args, kwargs = unmasking.restored_call([args, kwargs], shown, real)
        # A value may have been masked only because it holds another field's secret, and that field may have changed.
        payload = payloads.encode_call(args, kwargs)
        afterwards = readable(mask_after_edit(self.old, payload).payload)
        if self._masked(afterwards) != afterwards:
            raise InvalidJob(f"This change would uncover a secret. Type each value that holds {MASKED} in full.")
        return args, kwargs

    def _masked(self, text: str) -> str:
        return mask_of(self.old).text(text) if self.old else text


def _shown(old: StoredSchedule) -> dict[str, Any]:
    args, kwargs = mask_of(old).payload or ([], {})
    names = ("name", "task", "cron", "timezone", "overlap", "queue", "priority", "max_attempts")
    return {name: getattr(old, name) for name in names} | {
        "seen": old.revision,
        "args": readable(args) if args else "",
        "kwargs": readable(kwargs, indent=2) if kwargs else "",
        "every": _plain(old.every),
        "delay": _plain(old.delay),
    }


def _plain(seconds: float | None) -> float | None:
    return int(seconds) if seconds and seconds.is_integer() else seconds


def _task_names() -> set[str]:
    """The dashboard may run without the project's code, so the workers' tasks count too."""
    theirs = (name for each in declarations.of_live_workers() for name in each.tasks)
    return {*theirs, *(task.name for task in registry.available_tasks())}
