"""A job's steps, as a table on its page."""

from collections.abc import Callable

from django.utils.html import format_html, format_html_join

from queueops.admin.base import clock
from queueops.display.jobs.shown import ShownJob
from queueops.models import Job, Step
from queueops.store import db

SHOWN = 50
_HEADINGS = ("Step", "Kind", "State", "Started", "Batch")


def table(job: Job, link_to_batch: Callable[[int], str]) -> str:
    """Empty if it has none."""
    latest = list(db.rows(Step).filter(job_id=job.id).defer("result_json").order_by("-id")[: SHOWN + 1])
    if not latest:
        return ""
    rows = (
        (
            step.name,
            step.kind or "once",
            step.state,
            clock(step.started_at),
            link_to_batch(step.batch_id) if step.batch_id else "",
        )
        for step in map(ShownJob(job).step, reversed(latest[:SHOWN]))
    )
    return format_html(
        "<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>{}",
        format_html_join("", '<th scope="col">{}</th>', ([heading] for heading in _HEADINGS)),
        format_html_join("", f"<tr>{'<td>{}</td>' * len(_HEADINGS)}</tr>", rows),
        f"Only the latest {SHOWN} are shown." if len(latest) > SHOWN else "",
    )
