"""Slow down the guessing of passwords at our own login pages.

Tries are counted by where they come from, and never by the account alone, or a stranger could lock its owner out. A
browser that has logged in before counts by itself, so that holds even where a proxy gives everybody one address.
"""

import functools
import ipaddress
import math
import secrets
import unicodedata
from collections.abc import Callable
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.utils.crypto import salted_hmac
from django.views.decorators.debug import sensitive_post_parameters

from queueops.dashboard.shell import rendering, submissions
from queueops.display import words
from queueops.store.operator import logins

TRIES_FOR_AN_ACCOUNT = 10  # from one address or known browser, within logins.WINDOW
TRIES_FOR_ALL_ACCOUNTS = 100
_KNOWN_FOR = 365 * 86400  # seconds

View = Callable[..., HttpResponseBase]


def throttled(login_view: View) -> View:
    @login_not_required
    @sensitive_post_parameters()
    @functools.wraps(login_view)
    def view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if request.method != "POST" or not submissions.passes_csrf(request):
            return login_view(request, **arguments)
        account = _account(request.POST.get("username", ""))
        cookie = f"queueops_known_{account[:8]}"
        browser = request.get_signed_cookie(cookie, default=None, salt=account, max_age=_KNOWN_FOR)
        source = f"browser {browser}" if browser else _address(request)
        own_key, shared_key = _digest(f"{source} {account}"), _digest(source)
        if wait := logins.take_try({own_key: TRIES_FOR_AN_ACCOUNT, shared_key: TRIES_FOR_ALL_ACCOUNTS}):
            return _refusal(request, wait, is_known=bool(browser))
        response = login_view(request, **arguments)
        if response.status_code == 302 and _is_logged_in_as(request, account):
            logins.succeeded(own_key, shared_key)
            options: dict[str, Any] = {"max_age": _KNOWN_FOR, "httponly": True, "secure": request.is_secure()}
            response.set_signed_cookie(cookie, secrets.token_hex(8), salt=account, samesite="Lax", **options)
        return response

    return view


def _is_logged_in_as(request: HttpRequest, account: str) -> bool:
    return request.user.is_authenticated and _account(request.user.get_username()) == account


def _account(username: str) -> str:
    return _digest(unicodedata.normalize("NFKC", username.strip()).casefold())


def _address(request: HttpRequest) -> str:
    """Whoever has one IPv6 address has its whole /64."""
    given: str = request.META.get("REMOTE_ADDR", "")
    try:
        address = ipaddress.ip_address(given)
    except ValueError:
        return given
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.ip_network((int(address), 64), strict=False))
    return given


def _digest(text: str) -> str:
    """Keyed, since people do type their password into the field for their name."""
    return salted_hmac("queueops.logins", text.encode(errors="backslashreplace"), algorithm="sha256").hexdigest()


def _refusal(request: HttpRequest, wait: float, *, is_known: bool) -> HttpResponseBase:
    elsewhere = "" if is_known else ", or from a browser in which you have logged in before"
    advice = f"Try again in {words.span(wait)}{elsewhere}."
    response = rendering.problem(request, 429, "Too many wrong passwords", advice)
    response["Retry-After"] = str(math.ceil(wait))
    return response
