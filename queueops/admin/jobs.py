"""Jobs, found as the dashboard finds them, and the requeue action."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME, ActionForm
from django.contrib.admin.utils import flatten_fieldsets
from django.db.models import QuerySet
from django.http import HttpRequest

from queueops.admin import steps
from queueops.admin.base import PAGE, AdminPage, PagedAdmin, clock, dashboard_link, preformatted
from queueops.admin.events import EventInline
from queueops.display import filters
from queueops.display.jobs.shown import ShownJob
from queueops.display.jobs.why import sentence
from queueops.display.permissions import OPERATE, has_permission
from queueops.display.words import counted
from queueops.fields import from_micros
from queueops.models import Job
from queueops.queries import queues
from queueops.queries.jobs import why
from queueops.queries.jobs.job_rows import for_lists
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import Reason
from queueops.rules.text import NOTE_LIMIT
from queueops.store import db
from queueops.store.operator import many_jobs, one_job, orders

_SKIPS_SHOWN = 10
_REQUEST = ("arguments", "masked_meta", "tenant", "queue", "priority", "masked_key", "enqueued", "due")
_SUMMARY = ("task", "state", "reason", "why", "attempt", "member_of", "its_steps", "dashboard", "all_events")
_NOTE_BOX = {"placeholder": "Why? It goes on the record.", "aria-label": "Note", "size": 26}


class RequeueForm(ActionForm):
    note = forms.CharField(label="", required=False, max_length=NOTE_LIMIT, widget=forms.TextInput(_NOTE_BOX))
    # A job that failed anew after the list was shown is not the one that the operator looked at.
    shown_at = forms.IntegerField(
        label="",
        required=False,
        min_value=0,
        max_value=2**57,
        initial=lambda: db.vendor().now,
        widget=forms.HiddenInput,
    )


class JobAdmin(PagedAdmin):
    query_form = filters.Filter
    dashboard_page = "jobs"
    list_display = ("id", "task", "state", "reason", "queue", "attempt", "masked_key", "changed")
    list_display_links = ("task",)
    search_fields = ("task",)
    search_help_text = "An id or a whole key finds any job. Text is sought in tasks, keys, payloads, meta and errors."
    actions = ("requeue",)
    action_form = RequeueForm
    inlines = (EventInline,)
    fieldsets = (
        (None, {"fields": _SUMMARY}),
        ("Request", {"fields": _REQUEST}),
        ("Last attempt", {"fields": ("worker", "started", "lease_ends", "returned", "last_error")}),
        ("Policy", {"fields": ("timeout", "on_crash", "backoff_base", "backoff_max", "limit")}),
        ("Flow control", {"fields": ("line", "rate", "unique", "expires")}),
    )
    readonly_fields = flatten_fieldsets(fieldsets)

    def find(self, asked: dict[str, Any]) -> AdminPage:
        found = filters.search_of(asked).page(PAGE, asked["after"])
        jobs = for_lists().defer("error", "progress").in_bulk(found.ids)
        looked_at = f"{found.stopped_early:,} jobs of each state" if found.stopped_early else ""
        return AdminPage(
            [jobs[job_id] for job_id in found.ids if job_id in jobs], filters.cursor_text(found.rest), looked_at
        )

    def filter_choices(self) -> dict[str, Iterable[str]]:
        in_use = queues.names_in_use()
        return {"state": filters.STATES, "reason": Reason, "queue": in_use.queues, "task": in_use.tasks}

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return has_permission(request, OPERATE)

    def response_action(self, request: HttpRequest, queryset: QuerySet[Job], *args: Any, **kwargs: Any) -> Any:
        if all(pk.isascii() and pk.isdigit() and len(pk) < 19 for pk in request.POST.getlist(ACTION_CHECKBOX_NAME)):
            return super().response_action(request, queryset, *args, **kwargs)
        self.message_user(request, "The selection holds something that is no job id. Nothing changed.", messages.ERROR)
        return None

    @admin.action(description="Requeue selected jobs", permissions=["operate"])
    def requeue(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        """Only the ticked rows: the list has no "select all", and ``queryset`` would then be the whole table."""
        ids = list(dict.fromkeys(map(int, request.POST.getlist(ACTION_CHECKBOX_NAME))))
        shown_at = RequeueForm.base_fields["shown_at"].clean(request.POST.get("shown_at"))
        result = many_jobs.bulk(
            orders.Action.REQUEUE,
            ids,
            actor=request.user.get_username(),
            note=request.POST.get("note", "").strip() or "From the admin.",
            before=from_micros(shown_at) if shown_at else None,
            quarantined=len(ids) == 1,  # Each quarantined job needs a look of its own.
        )
        if result.changed:
            others = orders.and_others(orders.Action.REQUEUE, result.others)
            self.message_user(request, f"Requeued {counted(len(result.changed), 'job')}{others}.", messages.SUCCESS)
        if result.skipped:
            reasons = [f"job {job_id} {why}" for job_id, why in result.skipped.items()]
            more = f"; and {len(reasons) - _SKIPS_SHOWN:,} more" if len(reasons) > _SKIPS_SHOWN else ""
            said = f"Skipped {counted(len(reasons), 'job')}: {'; '.join(reasons[:_SKIPS_SHOWN])}{more}."
            self.message_user(request, said, messages.WARNING)

    def changed(self, job: Job) -> str:
        return clock(job.changed_at)

    def enqueued(self, job: Job) -> str:
        return clock(job.enqueued_at)

    def started(self, job: Job) -> str:
        return self._clock(job.started_at)

    def lease_ends(self, job: Job) -> str:
        return self._clock(job.lease_expires_at)

    def expires(self, job: Job) -> str:
        return self._clock(job.expires_at)

    def _clock(self, moment: datetime | None) -> str:
        return clock(moment) if moment else self.get_empty_value_display()

    def why(self, job: Job) -> str:
        return sentence(why.find(job, one_job.last_change(job.id), Snapshot()))

    def attempt(self, job: Job) -> str:
        return f"{job.attempts} of {job.max_attempts}"

    @admin.display(description="Run after")
    def due(self, job: Job) -> str:
        due = job.wakes_at if job.suspended else job.run_after
        return clock(due) if due else "No deadline"

    @admin.display(description="Batch")
    def member_of(self, job: Job) -> str:
        return self._batch(job.batch_id) if job.batch_id else self.get_empty_value_display()

    @admin.display(description="Steps")
    def its_steps(self, job: Job) -> str:
        return steps.table(job, self._batch) or self.get_empty_value_display()

    def _batch(self, batch_id: int) -> str:
        return self.link(f"Batch {batch_id}", "batch_change", batch_id)

    def dashboard(self, job: Job) -> str:
        return dashboard_link("job", job.id)

    @admin.display(description="Events")
    def all_events(self, job: Job) -> str:
        return self.link("All events of this job", "event_changelist", query=f"?job={job.id}")

    @admin.display(description="Key")
    def masked_key(self, job: Job) -> str:
        return ShownJob(job).key or self.get_empty_value_display()

    def limit(self, job: Job) -> str:
        return self._flow_fact(job, "Limit")

    def line(self, job: Job) -> str:
        return self._flow_fact(job, "Line")

    def rate(self, job: Job) -> str:
        return self._flow_fact(job, "Rate")

    def unique(self, job: Job) -> str:
        return self._flow_fact(job, "Unique")

    def _flow_fact(self, job: Job, heading: str) -> str:
        return ShownJob(job).flow_facts.get(heading) or self.get_empty_value_display()

    def arguments(self, job: Job) -> str:
        return preformatted(ShownJob(job).payload)

    @admin.display(description="Meta")
    def masked_meta(self, job: Job) -> str:
        return preformatted(ShownJob(job).meta(indent=2))

    @admin.display(description="Result")
    def returned(self, job: Job) -> str:
        return preformatted(ShownJob(job).result(indent=2))

    @admin.display(description="Error")
    def last_error(self, job: Job) -> str:
        return preformatted(ShownJob(job).error)
