"""Who may open a route. Nothing here relies on the host project's settings or on middleware beyond Django's login."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from django.conf import global_settings, settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LoginView, redirect_to_login
from django.db import DatabaseError, InterfaceError, transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_deny
from django.views.decorators.csrf import csrf_exempt, requires_csrf_token
from django.views.decorators.http import require_http_methods, require_POST
from django_htmx.http import HttpResponseClientRedirect

from queueops.dashboard.shell import notices, rendering, submissions
from queueops.dashboard.shell.forms import Refusal
from queueops.dashboard.shell.logins import throttled
from queueops.dashboard.shell.notices import FORM_ID, Answer
from queueops.display.permissions import OPERATE, VIEW, has_permission
from queueops.exceptions import IdempotencyConflict, InvalidJob, InvalidTransition

View = Callable[..., HttpResponse]
logger = logging.getLogger("queueops.dashboard")


def guarded(permission: str, *methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        allowed = require_http_methods(list(methods))(_csrf_checked(view))

        @functools.wraps(view)
        def checked(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                if not request.user.is_authenticated:
                    return _to_login(request)
                if not has_permission(request, permission):
                    return rendering.problem(request, 403, "Not allowed", f"This needs the permission {permission}.")
                return allowed(request, **arguments)
            except Http404 as missing:
                return rendering.problem(request, 404, "Not found", str(missing))
            except (DatabaseError, InterfaceError):
                logger.exception("The dashboard could not use the database")
                advice = "It may be down or busy, or `manage.py migrate` may be due. The server's log has the error."
                return rendering.problem(request, 503, "The database did not answer", advice)

        protected: View = never_cache(xframe_options_deny(_with_csrf_token(login_not_required(checked))))
        for alias in settings.DATABASES:  # The store commits for itself, and a poll must not take a write lock.
            protected = transaction.non_atomic_requests(alias)(protected)
        return protected

    return decorate


def _csrf_checked(view: View) -> View:
    @functools.wraps(view)
    def checked(request: HttpRequest, **arguments: Any) -> HttpResponse:
        return view(request, **arguments) if submissions.passes_csrf(request) else submissions.out_of_date(request)

    return checked


def _with_csrf_token(view: View) -> View:
    """Exempts a view from the project's CSRF middleware, whose page of refusal would lose what was typed.

    The view must therefore go through ``_csrf_checked``.
    """
    return csrf_exempt(requires_csrf_token(view))


page = guarded(VIEW, "GET", "HEAD")


def action(act: Callable[..., str]) -> View:
    """A POST route that acts once for each form, in one transaction.

    ``act`` returns a sentence on what changed, which is shown back where the operator was.
    """

    @functools.wraps(act)
    def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
        def act_once() -> Answer:
            return submissions.once(request, lambda: Answer(act(request, **arguments)))

        return answering(request, act_once, arguments.get("job_id"))

    return guarded(OPERATE, "POST")(view)


def answering(request: HttpRequest, act: Callable[[], Answer], job_id: int | None = None) -> HttpResponse:
    """Lead on to a page with the answer, or back with the refusal."""
    try:
        answer = act()
    except (Refusal, InvalidTransition, InvalidJob, IdempotencyConflict) as refusal:
        answer = Answer(str(refusal), "bad")
        has_typed = request.POST.get("note") or request.POST.get("value")
        if FORM_ID in request.POST and has_typed and not rendering.is_htmx(request):
            return submissions.not_done(request, 409, answer.text)  # With no script, nothing else keeps the text.
    return notices.redirect(request, answer, rendering.way_back(request, job_id))


def actor(request: HttpRequest) -> str:
    return request.user.get_username()


def _host_login() -> str | None:
    """The project's own login page, or else its admin's."""
    try:
        # Django's default names a page that most projects never add. Any other value was chosen, so it is trusted.
        if settings.LOGIN_URL != global_settings.LOGIN_URL or is_valid_path(global_settings.LOGIN_URL):
            return resolve_url(settings.LOGIN_URL)
    except NoReverseMatch:
        pass
    for name in ("login", "admin:login"):
        try:
            return reverse(name)
        except NoReverseMatch:
            continue
    return None


def _to_login(request: HttpRequest) -> HttpResponse:
    wanted = request.get_full_path() if request.method == "GET" else rendering.way_back(request)
    response = redirect_to_login(wanted, _host_login() or rendering.url(request, "sign-in"))
    if rendering.is_htmx(request):
        # Followed in the background, the redirect would put the login page inside the dashboard.
        return HttpResponseClientRedirect(response.url, headers={"Queueops-Login": response.url})
    if FORM_ID in request.POST:
        return submissions.not_done(request, 403, "You are logged out. Log in, then send the form again.", response.url)
    return response


@login_not_required
def sign_in(request: HttpRequest) -> HttpResponseBase:
    """For projects without a login page. Where there is one, this must not be a way around its SSO or second factor."""
    if _host_login():
        return HttpResponseRedirect(rendering.url(request, "overview"))
    template: Any = rendering.engine().get_template("queueops/login.html")
    view = LoginView.as_view(
        get_template_names=lambda: template,
        next_page=rendering.url(request, "overview"),
    )
    return throttled(view)(request)


@_with_csrf_token
@require_POST
@_csrf_checked
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return HttpResponseRedirect(rendering.url(request, "overview"))
