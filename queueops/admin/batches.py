"""Batches, with their counts and links to their jobs."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin
from django.utils.html import format_html, format_html_join

from queueops.admin.base import PAGE, AdminPage, PagedAdmin, clock, dashboard_link
from queueops.display import batches as display
from queueops.display.jobs.failures import cause_message
from queueops.models import Batch, Job
from queueops.queries.batches import batch_summaries, members
from queueops.queries.batches.batch_summaries import Summary, Which
from queueops.queries.batches.members import Part
from queueops.store import db

LINKED = 20  # jobs in each part of a batch
_FILTERS = (Which.OPEN, Which.FAILED)


class BatchQuery(forms.Form):
    status = forms.ChoiceField(required=False, choices=[(which, which) for which in _FILTERS])
    after = forms.IntegerField(label="Page", required=False, min_value=1, max_value=2**63 - 1)


class BatchAdmin(PagedAdmin):
    query_form = BatchQuery
    dashboard_page = "batches"
    list_display = ("id", "title", "status", "total", "completed_jobs", "failed_jobs", "pending_jobs", "created")
    list_display_links = ("title",)
    fields = readonly_fields = (
        "title",
        "status",
        "why",
        "progress",
        "allow_failures",
        "created",
        "waiter",
        "members",
        "causes",
        "dashboard",
    )

    def find(self, asked: dict[str, Any]) -> AdminPage:
        found, before = batch_summaries.page(PAGE, asked["after"], Which(asked["status"] or Which.ALL))
        for summary in batch_summaries.summaries(found, db.now(), most_causes=0):
            vars(summary.batch)["summary"] = summary
        stopped_early = f"{batch_summaries.WINDOW:,} batches" if before and len(found) < PAGE else ""
        return AdminPage(found, str(before or ""), stopped_early)

    def filter_choices(self) -> dict[str, Iterable[str]]:
        return {"status": _FILTERS}

    @admin.display(description="Name")
    def title(self, batch: Batch) -> str:
        return display.title(_summary(batch))

    def status(self, batch: Batch) -> str:
        return display.status(_summary(batch))

    @admin.display(description="Completed")
    def completed_jobs(self, batch: Batch) -> str:
        return display.amount(_summary(batch), _summary(batch).completed)

    @admin.display(description="Failed")
    def failed_jobs(self, batch: Batch) -> str:
        return display.amount(_summary(batch), _summary(batch).failed)

    @admin.display(description="Pending")
    def pending_jobs(self, batch: Batch) -> str:
        return display.amount(_summary(batch), _summary(batch).pending)

    def created(self, batch: Batch) -> str:
        return clock(batch.created_at)

    def why(self, batch: Batch) -> str:
        return display.sentence(_summary(batch), db.now())

    def progress(self, batch: Batch) -> str:
        return ", ".join(filter(None, [display.progress(_summary(batch)), display.time_left(_summary(batch))]))

    @admin.display(description="Job that waits")
    def waiter(self, batch: Batch) -> str:
        if not (waiter := _summary(batch).waiter):
            return self.get_empty_value_display()
        return format_html("{} {}", self._job(waiter), display.waiter_stands(_summary(batch)))

    @admin.display(description="Jobs")
    def members(self, batch: Batch) -> str:
        parts = [self._part(_summary(batch), part) for part in Part if _summary(batch).parts[part]]
        return format_html_join("", "<p>{}: {}</p>", parts) or self.get_empty_value_display()

    def _part(self, summary: Summary, part: Part) -> tuple[str, str]:
        ids, more = members.page(summary.batch.pk, part, LINKED)
        links = [self.link(f"#{job_id}", "job_change", job_id) for job_id in ids]
        if more:
            links.append("more in the dashboard")
        amount = f"{display.amount(summary, summary.parts[part])} {part}"
        return amount, format_html_join(", ", "{}", ([each] for each in links or ["none is stored now"]))

    @admin.display(description="Dead jobs by cause")
    def causes(self, batch: Batch) -> str:
        summary = _summary(batch)
        rows = ((display.amount(summary, g.count), cause_message(g), self._job(g.sample)) for g in summary.causes)
        return format_html_join("", "<p>{}: {} (such as {})</p>", rows) or self.get_empty_value_display()

    def dashboard(self, batch: Batch) -> str:
        return dashboard_link("batch", batch.pk)

    def _job(self, job: Job) -> str:
        return self.link(str(job), "job_change", job.id)


def _summary(batch: Batch) -> Summary:
    """Read once for all the fields of a page, so that they agree."""
    if "summary" not in vars(batch):
        vars(batch)["summary"] = batch_summaries.summaries([batch], db.now())[0]
    summary: Summary = vars(batch)["summary"]
    return summary
