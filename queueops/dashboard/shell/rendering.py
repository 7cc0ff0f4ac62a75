"""Turn a view's findings into a response: a whole page, or for htmx only the part that changes."""

import functools
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from django.apps import apps
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.backends.django import DjangoTemplates
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRefresh

from queueops.dashboard.shell import notices, sidebar
from queueops.display.permissions import ENQUEUE, OPERATE, has_permission
from queueops.models import Event, Job, Log, Step
from queueops.queries.snapshot import Snapshot

_WITH_SECRETS = (Event, Job, Log, Step)


def snapshot_of(request: HttpRequest) -> Snapshot:
    """Read once for each request, so that a page and its sidebar agree."""
    if "queueops.snapshot" not in request.META:
        request.META["queueops.snapshot"] = Snapshot()
    snapshot: Snapshot = request.META["queueops.snapshot"]
    return snapshot


@functools.cache
def engine() -> DjangoTemplates:
    """An engine of our own, so that the pages work whatever the project's TEMPLATES say."""
    folder = Path(__file__).parents[2] / "templates"
    return DjangoTemplates({"NAME": "queueops", "DIRS": [folder], "APP_DIRS": False, "OPTIONS": {}})


def render(request: HttpRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    if raw := [name for name, value in context.items() if _is_unmasked(value)]:
        raise TypeError(f"{template} must get {raw[0]!r} as display.shown has it, or it could show a secret.")
    notice = None if request.headers.get("HX-Trigger") == "poll" else notices.waiting(request)
    snapshot = snapshot_of(request)
    shell = {
        "frame": "queueops/shell/fragment.html" if is_htmx(request) else "queueops/shell/document.html",
        "request": request,
        "now": snapshot.now,
        "sidebar": sidebar.links(snapshot),
        "theme": request.COOKIES.get("queueops_theme"),
        "notice": notice,
        "standalone": apps.is_installed("queueops.site"),
        "user": request.user,
        "can_operate": has_permission(request, OPERATE),
        "can_enqueue": has_permission(request, ENQUEUE),
    }
    response = HttpResponse(
        engine().get_template(f"queueops/{template}").render(shell | context, request), status=status
    )
    if notice:
        notices.mark_shown(request, response, notice)
    return response


def _is_unmasked(value: object) -> bool:
    if isinstance(value, QuerySet):
        return value.model in _WITH_SECRETS
    return any(map(_is_unmasked, value)) if isinstance(value, list | tuple) else isinstance(value, _WITH_SECRETS)


def problem(request: HttpRequest, status: int, title: str, advice: str) -> HttpResponse:
    """A page that reads nothing from the database, and shows nothing of the queue."""
    if is_htmx(request) and request.method == "GET" and status < 500:
        return HttpResponseClientRefresh()  # The job was pruned, or the permission withdrawn, while the page was open.
    context = {"title": title, "advice": advice, "status": status}
    return HttpResponse(engine().get_template("queueops/problem.html").render(context, request), status=status)


def is_htmx(request: HttpRequest) -> bool:
    return request.headers.get("HX-Request") == "true"


def url(request: HttpRequest, name: str, *args: object, **query: object) -> str:
    instance = request.resolver_match.namespace if request.resolver_match else None
    path = reverse(f"queueops:{name}", args=args, current_app=instance)
    return f"{path}?{urlencode(query)}" if query else path


def way_back(request: HttpRequest, job_id: int | None = None) -> str:
    """The page that a form was sent from."""
    given = request.POST.get("next", "")
    if given.startswith("/") and given.isprintable() and url_has_allowed_host_and_scheme(given, allowed_hosts=None):
        return given
    return url(request, "job", job_id) if job_id else url(request, "overview")
