"""What happens to a form that is sent: it is carried out once, or else what was typed into it is handed back."""

import hashlib
import json
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CsrfViewMiddleware, get_token

from queueops.dashboard.shell import rendering
from queueops.dashboard.shell.notices import FORM_ID, Answer
from queueops.store.operator import receipts

# A refresh of the page may change these, and the form is still the same one.
_REFRESHED = ("csrfmiddlewaretoken", "next", "seen")
_NOT_TYPED = (*_REFRESHED, FORM_ID, "run", "step", "trial")


def once(request: HttpRequest, act: Callable[[], Answer]) -> Answer:
    """Call ``act``, in one transaction with a receipt for the form, unless there is such a receipt already."""
    if not request.POST.get(FORM_ID):
        return act()
    # With its values, so that a form which is changed and sent anew is not taken for a repeat.
    values = sorted(each for each in request.POST.lists() if each[0] not in _REFRESHED)
    key = hashlib.sha256(json.dumps([str(request.user.pk), request.path, values]).encode()).hexdigest()
    stored, repeated = receipts.once(key, lambda: act()._asdict())
    answer = Answer(**stored)
    return answer._replace(text=f"{answer.text} The form was sent again, and acted only once.") if repeated else answer


def passes_csrf(request: HttpRequest) -> bool:
    """Django's own check, without its page of refusal."""
    middleware = CsrfViewMiddleware(lambda request: HttpResponse())
    return middleware.process_view(request, HttpResponse, (), {}) is None


def out_of_date(request: HttpRequest) -> HttpResponse:
    """The answer to a form that fails the CSRF check. The script puts the new token into the page's forms."""
    why = (
        "The page was out of date, as it is after a new login. Go back, reload it and send the form again. "
        "If that does not help, the server's log says why the CSRF check fails."
    )
    response = not_done(request, 403, why)
    response["Queueops-Token"] = get_token(request)
    return response


def not_done(request: HttpRequest, status: int, why: str, login: str = "") -> HttpResponse:
    """A page with what was typed, to copy from. It has no button that sends it: another site could have written it."""
    from_ours = request.POST.items() if FORM_ID in request.POST else ()
    context = {
        "why": why,
        "typed": [(name, value) for name, value in from_ours if value and name not in _NOT_TYPED],
        "link": login or rendering.way_back(request),
        "login": bool(login),
    }
    page = rendering.engine().get_template("queueops/not_done.html")
    return HttpResponse(page.render(context, request), status=status)
