"""Workers. There are few, so they all fit on one page."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin
from django.template.defaultfilters import filesizeformat

from queueops.admin.base import AdminPage, PagedAdmin, clock
from queueops.models import Worker
from queueops.queries import workers
from queueops.queries.workers import Status
from queueops.store import db


class WorkerQuery(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    status = forms.ChoiceField(required=False, choices=[(status, status) for status in Status])
    host = forms.CharField(required=False, max_length=255)


class WorkerAdmin(PagedAdmin):
    query_form = WorkerQuery
    dashboard_page = "workers"
    list_display = ("id", "status", "host", "pid", "served", "slots", "exclusive", "heartbeat")
    search_fields = ("id",)
    search_help_text = "Text is sought in ids, hosts and queues."
    fields = readonly_fields = (
        *list_display,
        "evidence",
        "started",
        "heartbeat_expires",
        "cpu_percent",
        "memory",
        "version",
        "start_error",
    )

    def find(self, asked: dict[str, Any]) -> AdminPage:
        in_status = (each.worker for each in workers.read(db.now()) if asked["status"] in ("", each.status))
        rows = [
            worker
            for worker in in_status
            if asked["host"] in ("", worker.host)
            and asked["q"].casefold() in "\n".join([worker.id, worker.host, *worker.queues]).casefold()
        ]
        return AdminPage(rows)

    def filter_choices(self) -> dict[str, Iterable[str]]:
        return {"status": Status, "host": sorted(set(db.rows(Worker).values_list("host", flat=True)))}

    def status(self, worker: Worker) -> str:
        return workers.judged(worker, db.now()).status.value

    def evidence(self, worker: Worker) -> str:
        return workers.judged(worker, db.now()).finding.evidence

    @admin.display(description="Queues")
    def served(self, worker: Worker) -> str:
        return ", ".join(worker.queues) or "all"

    def heartbeat(self, worker: Worker) -> str:
        return clock(worker.heartbeat_at)

    def started(self, worker: Worker) -> str:
        return clock(worker.started_at)

    def heartbeat_expires(self, worker: Worker) -> str:
        return clock(worker.expires_at)

    def memory(self, worker: Worker) -> str:
        return filesizeformat(worker.memory_bytes)
