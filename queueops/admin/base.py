"""A read-only admin whose list costs the same at any size: nothing is counted, sorted or skipped over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.views.main import ERROR_FLAG, IGNORED_PARAMS, PAGE_VAR, ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html

from queueops.conf import config
from queueops.display.permissions import VIEW, has_permission
from queueops.display.words import local
from queueops.store import db

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

PAGE = 30  # rendering rows is most of what a list costs


@dataclass(frozen=True)
class AdminPage:
    rows: Sequence[Any] = ()
    older: str = ""  # the value of `after` for the next page
    stopped_early: str = ""  # what was looked at, if that was not everything


class ReadOnly:
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        own = f"queueops.view_{self.opts.model_name}"  # type: ignore[attr-defined]
        return has_permission(request, VIEW) or (config().access is None and request.user.has_perm(own))

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


class PagedList(ChangeList):
    model_admin: "PagedAdmin"

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        # Filters and the search box lead back to the first page.
        self.params.pop("after", None)
        self.filter_params.pop("after", None)
        return self.root_queryset

    def get_results(self, request: HttpRequest) -> None:
        form = self.model_admin.query_form(request.GET)
        unknown = sorted(request.GET.keys() - {*form.fields, *IGNORED_PARAMS, PAGE_VAR, ERROR_FLAG, "_source_model"})
        problems = [f"There is no filter named {name[:100]!r}." for name in unknown]
        problems += [f"{form[name].label}: {' '.join(map(str, errors))}" for name, errors in form.errors.items()]
        for problem in problems:
            messages.error(request, problem)
        self.page = AdminPage() if problems else self.model_admin.find(form.cleaned_data)
        self.newest = self.get_query_string() if "after" in request.GET else ""
        self.older = self.get_query_string({"after": self.page.older}) if self.page.older else ""
        self.result_list = self.page.rows
        self.result_count = self.full_result_count = len(self.page.rows)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = self.has_filters = True
        self.has_active_filters = bool(request.GET.keys() & form.fields.keys() - {"q", "after"})
        self.clear_all_filters_qs = self.get_query_string(dict.fromkeys(form.fields.keys() - {"q"}))
        self.filter_specs = [
            _filter(name, values)(request, dict(self.filter_params), self.model, self.model_admin)
            for name, values in self.model_admin.filter_choices().items()
        ]


class PagedAdmin(ReadOnly, ModelAdmin):
    query_form: ClassVar[type[forms.Form]]  # the query string's parameters
    dashboard_page: ClassVar[str] = "overview"
    change_list_template = "queueops/admin/list.html"
    change_form_template = "queueops/admin/detail.html"
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()
    ordering = ("-id",)

    class Media:
        css = {"all": ["queueops/admin.css"]}

    def find(self, asked: dict[str, Any]) -> AdminPage:
        raise NotImplementedError

    def filter_choices(self) -> dict[str, Iterable[str]]:
        raise NotImplementedError

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return PagedList

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(db.alias())

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        return None if "\0" in object_id else super().get_object(request, object_id, from_field)

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        query = request.GET.copy()
        for name in request.GET:
            if name.endswith("__exact"):  # how the admin usually spells a filter
                query[name.removesuffix("__exact").removesuffix("__id")] = query.pop(name)[-1]
        request.GET = query  # type: ignore[assignment]
        context = {"dashboard_url": dashboard_url(self.dashboard_page), **(extra_context or {})}
        return super().changelist_view(request, context)

    def link(self, text: str, route: str, *args: Any, query: str = "") -> str:
        """To another page of this admin site, if it has that page."""
        try:
            url = reverse(f"admin:queueops_{route}", args=args, current_app=self.admin_site.name)
        except NoReverseMatch:
            return text
        return format_html('<a href="{}{}">{}</a>', url, query, text)


def dashboard_url(route: str, *args: Any) -> str:
    """Empty in a project that does not include ``queueops.urls``."""
    try:
        return reverse(f"queueops:{route}", args=args)
    except NoReverseMatch:
        return ""


def dashboard_link(route: str, pk: int) -> str:
    """To the page of one job or batch."""
    if url := dashboard_url(route, pk):
        return format_html('<a href="{}">Open this {} in the dashboard</a>', url, route)
    return "Include queueops.urls in your URLconf to get the dashboard."


def clock(moment: datetime) -> str:
    """Django's own format stops at minutes, which is too coarse for a job's life."""
    return f"{local(moment):%Y-%m-%d %H:%M:%S}"


def preformatted(text: str) -> str:
    return format_html("<pre>{}</pre>", text) if text else ""


def _filter(name: str, values: Iterable[str]) -> type[admin.SimpleListFilter]:
    """The links in the sidebar. Django's own filters would scan the table for their choices."""

    class Filter(admin.SimpleListFilter):
        title = parameter_name = name

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, value) for value in dict.fromkeys([*map(str, values), self.value()]) if value]

    return Filter
