"""``{% load queueops %}``: ``job_progress`` for a project's own pages, and the dashboard's formatting."""

import hashlib
import secrets
from datetime import datetime

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from queueops.dashboard.shell import rendering
from queueops.display import activity, bulk, words, workers
from queueops.display.jobs import failures
from queueops.fields import to_micros
from queueops.status import bar

register = template.Library()
register.filter("bulk_outcome", bulk.outcome)
register.filter("micros", to_micros)
register.filter(words.counted)
register.filter(words.worker_name)
register.filter(activity.count_of)
register.filter(activity.time_to_drain)
register.filter(failures.cause_example)
register.filter(failures.cause_message)
register.filter(failures.sample_traceback)
register.filter(workers.consequence)
register.filter(workers.lease_trouble)
register.filter(workers.slowness)
register.filter(workers.worker_tone)


@register.simple_tag(takes_context=True)
def job_progress(context: template.Context, job: object, nonce: object = None, **words: object) -> SafeString:
    """A bar that follows the job until it ends. The keywords replace ``bar.WORDS``."""
    return bar.render(job, bar.nonce_in(context) if nonce is None else str(nonce), words)


@register.filter
def number(count: int) -> str:
    return f"{count:,}"


@register.filter
def duration(seconds: float | None) -> str:
    return "" if seconds is None else words.duration(seconds)


@register.filter
def span(seconds: float | None) -> str:
    return "" if seconds is None else words.span(seconds)


@register.filter
def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.001 else f"{round(share * 100, 1):g}%"


@register.filter
def when(moment: datetime, now: datetime) -> SafeString:
    """Relative, and exact on hover."""
    parts = words.local(moment).isoformat(), exact(moment), words.relative(moment, now)
    return format_html('<time datetime="{}" title="{}">{}</time>', *parts)


@register.filter
def ago(moment: datetime, now: datetime) -> SafeString:
    """As ``when``, for what has happened. That may have been a moment after the page's ``now`` was read."""
    return when(moment, max(now, moment, key=to_micros))


@register.filter
def exact(moment: datetime) -> str:
    return f"{words.local(moment):%a %d %b %Y, %H:%M:%S %Z}"


@register.filter
def spaced(word: str) -> str:
    return word.replace("_", " ")


@register.filter
def dom_id(name: object) -> str:
    """An id lets a refresh find a row again, so that an open form can never come to belong to its neighbour."""
    return hashlib.sha256(str(name).encode()).hexdigest()[:12]


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" width="16" height="16" aria-hidden="true"><use href="#i-{}"/></svg>', name)


@register.simple_tag(takes_context=True)
def posts_to(context: template.RequestContext, route: str, *args: object) -> SafeString:
    """The attributes of a form that is sent in the background, or in the ordinary way with JavaScript off."""
    target = rendering.url(context.request, route, *args)
    return format_html('method="post" action="{0}" hx-post="{0}" hx-sync="this:drop"', target)


@register.simple_tag(takes_context=True)
def form_fields(context: template.RequestContext) -> SafeString:
    """What every action's form carries: the CSRF token, the way back, and an id under which it acts only once."""
    return format_html(
        '<input type="hidden" name="csrfmiddlewaretoken" value="{}"><input type="hidden" name="next" value="{}">'
        '<input type="hidden" name="form_id" value="{}">',
        context["csrf_token"],
        context.request.get_full_path(),
        secrets.token_hex(16),
    )
