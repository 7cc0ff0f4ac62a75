"""Carry the answer to a form to the next page of the same tab.

A cookie holds it, since the messages framework may be absent. All tabs share the cookies, so the address that the tab
is sent to says which one is its own.
"""

import re
import secrets
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django_htmx.http import HttpResponseClientRedirect

from queueops.rules.text import storable

FORM_ID = "form_id"
_COOKIE = "queueops_notice"


class Answer(NamedTuple):
    text: str
    tone: str = "good"  # "warn" for what was done but may not have been meant, and "bad" for a refusal
    leads_to: str = ""  # another page than the form's own


def redirect(request: HttpRequest, answer: Answer, back: str) -> HttpResponse:
    tab = secrets.token_hex(4) if FORM_ID in request.POST else ""
    address = urlsplit(answer.leads_to or back)
    query = [part for part in address.query.split("&") if part and not part.startswith("notice=")]
    target = address._replace(query="&".join([*query, f"notice={tab}"] if tab else query)).geturl()
    leaves_page = answer.leads_to and request.headers.get("HX-Request") == "true"
    response = HttpResponseClientRedirect(target) if leaves_page else HttpResponseRedirect(target)
    value = signing.dumps({"text": storable(answer.text, 500), "tone": answer.tone}, salt=_COOKIE, compress=True)
    response.set_cookie(_COOKIE + tab, value, max_age=60, httponly=True, samesite="Lax")
    return response


def waiting(request: HttpRequest) -> Any:
    """The notice for this request, if there is one."""
    try:
        notice = signing.loads(request.COOKIES.get(_cookie(request), ""), salt=_COOKIE)
    except signing.BadSignature:
        return None
    return {"tone": "neutral"} | notice


def mark_shown(request: HttpRequest, response: HttpResponse, notice: dict[str, str]) -> None:
    response.delete_cookie(_cookie(request))
    if notice["tone"] == "bad":
        response["Queueops-Refused"] = "1"


def _cookie(request: HttpRequest) -> str:
    tab = request.GET.get("notice", "")
    return _COOKIE + (tab if re.fullmatch(r"[0-9a-f]{8}", tab) else "")
