"""The HTML of ``{% job_progress %}``. It shows the job as it is now, and static/queueops/progress.js takes over."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.template import Context
from django.templatetags.static import static
from django.urls import NoReverseMatch, reverse
from django.utils.formats import get_format, number_format
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from queueops.models import Job
from queueops.queries.jobs import public
from queueops.rules.states import FINISHED, STOPPED, WAITING, State

# All that the bar says. A template replaces any of it by keyword.
WORDS = {
    "label": "Progress",
    "waiting": "Waiting",
    "running": "Working",
    "completed": "Done",
    "cancelled": "Cancelled",
    "failed": "Failed",
    "gone": "No longer available",
    "offline": "Reconnecting",
    "refresh": "Refresh",
}
_WORD_FOR_STATE = {
    **dict.fromkeys(WAITING, "waiting"),
    State.RUNNING: "running",
    State.COMPLETED: "completed",
    State.CANCELLED: "cancelled",
    **dict.fromkeys(STOPPED, "failed"),
}

# Only the state is a live region. A screen reader would otherwise read out the numbers every second.
_HTML = (
    '<queueops-progress data-state="{state}" data-setup="{setup}">'
    '<progress aria-label="{label}"{numbers}></progress> '
    '<span class="queueops-state" role="status">{said}</span> '
    '<span class="queueops-amount">{amount}</span> '
    '<span class="queueops-note">{note}</span>{refresh}'
    "</queueops-progress>"
    '<script src="{script}"{nonce} defer></script>'
)


def render(job: object, nonce: str | None, own_words: Mapping[str, object]) -> SafeString:
    if not isinstance(job, Job):
        raise TypeError(
            f"{{% job_progress %}} takes a Job, not a {type(job).__name__}. Check the variable's name. "
            "For a public id, pass queueops.get_job(public_id). "
            "For a result of django.tasks, pass Job.objects.get(id=result.id)."
        )
    words = _words(own_words)
    status = public.status_of(job)
    progress = status["progress"] or {}
    has_ended = job.state in FINISHED + STOPPED
    by_state = {state.value: words[word] for state, word in _WORD_FOR_STATE.items()}
    setup = {
        "url": _status_url(job),
        "publicId": job.public_id,
        "status": status,
        "numbers": _number_formats(),
        "words": {**by_state, "gone": words["gone"], "offline": words["offline"]},
    }
    return format_html(
        _HTML,
        state=job.state,
        setup=json.dumps(setup),
        label=words["label"],
        numbers=format_html_join("", ' {}="{}"', _numbers(job.state, progress, has_ended).items()),
        said=by_state[job.state],
        amount=_amount(progress),
        note=progress.get("note", ""),
        refresh="" if has_ended else format_html('<noscript> <a href="">{}</a></noscript>', words["refresh"]),
        script=static("queueops/progress.js"),
        nonce=format_html(' nonce="{}"', nonce) if nonce else "",
    )


def nonce_in(context: Context) -> str | None:
    """The nonce of Django's own Content-Security-Policy, or of django-csp's."""
    request = getattr(context, "request", None)
    for nonce in (context.get("csp_nonce"), getattr(request, "csp_nonce", None)):
        if nonce is not None:  # Both are lazy, and count as false until they have been read.
            return str(nonce)
    return None


def _words(own: Mapping[str, object]) -> dict[str, str]:
    unknown = own.keys() - WORDS.keys()
    if unknown:
        raise TypeError(f"{{% job_progress %}} has no keyword {min(unknown)!r}; it has nonce, {', '.join(WORDS)}.")
    return WORDS | {name: str(word) for name, word in own.items()}


def _status_url(job: Job) -> str:
    try:
        return reverse("queueops_status:job", args=[job.public_id])
    except NoReverseMatch:
        raise ImproperlyConfigured(
            '{% job_progress %} needs a URL to poll. Add path("jobs/", include("queueops.status_urls")) to the '
            "urlpatterns of your ROOT_URLCONF, outside any namespace."
        ) from None


def _numbers(state: str, progress: Mapping[str, Any], has_ended: bool) -> dict[str, float]:
    """The attributes of the bar, which are never localised. Without any, it shows that the amount is unknown."""
    if state == State.COMPLETED:
        return {"value": 1, "max": 1}
    if (progress.get("total") or 0) > 0:
        return {"value": float(progress["done"]), "max": float(progress["total"])}
    return {"value": 0, "max": 1} if has_ended else {}


def _amount(progress: Mapping[str, Any]) -> str:
    """Such as "1,200 / 5,000", in the active language."""
    numbers = [progress.get("done"), progress.get("total")]
    return " / ".join(_localised(number) for number in numbers if number is not None)


def _number_formats() -> dict[str, Any]:
    names = {"decimal": "DECIMAL_SEPARATOR", "thousand": "THOUSAND_SEPARATOR", "grouping": "NUMBER_GROUPING"}
    return {part: get_format(name, use_l10n=True) for part, name in names.items()}


def _localised(number: float) -> str:
    rounded = round(number, 2)
    plain = int(rounded) if rounded == int(rounded) else rounded
    return number_format(plain, use_l10n=True, force_grouping=True)
