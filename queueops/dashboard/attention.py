"""The overview's list of problems, each with a link to its fix, and their acknowledgement."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import HttpRequest

from queueops import problems
from queueops.dashboard.shell.access import action, actor
from queueops.dashboard.shell.forms import Refusal, SeenForm, cleaned
from queueops.dashboard.shell.rendering import snapshot_of, url
from queueops.display import words
from queueops.problems import acknowledged
from queueops.problems.base import Description
from queueops.queries.figures.activity import Activity
from queueops.queries.snapshot import Snapshot
from queueops.store import db
from queueops.store.operator import acknowledgements

LENGTHS = {60: "1 hour", 4 * 60: "4 hours", 24 * 60: "1 day", 7 * 24 * 60: "7 days"}  # by minutes
_MOST_SHOWN = 10  # Any more are folded away.


class AcknowledgeForm(SeenForm):
    problem = forms.CharField(max_length=16)
    minutes = forms.IntegerField(min_value=0, max_value=max(LENGTHS))  # 0 withdraws an acknowledgement


@dataclass(frozen=True)
class Item:
    key: str
    description: Description
    tone: str
    icon: str
    link: str
    acknowledged: str  # by whom, and why
    last_grew: int


def context(request: HttpRequest, snapshot: Snapshot, by_queue: dict[str, Activity]) -> dict[str, Any]:
    """What parts/attention.html needs."""
    with db.read():  # One scope for them all spares each kind of problem its own round trips.
        found = problems.find(snapshot, by_queue)
    now, root = snapshot.now, url(request, "overview")
    known = {key: acknowledged(row, now) for key, row in problems.acknowledgements(found, now).items()}
    items = []
    for problem in sorted(found, key=lambda problem: problem.key in known):
        said = problem.describe(now)
        link = said.path and root + said.path
        by = known.get(problem.key, "")
        items.append(Item(problem.key, said, problem.tone, problem.icon, link, by, problem.last_grew))
    return {
        "attention": items[:_MOST_SHOWN],
        "more_attention": items[_MOST_SHOWN:],
        "unacknowledged": len(items) - len(known),
        "acknowledge_lengths": LENGTHS,
    }


@action
def acknowledge(request: HttpRequest) -> str:
    values, snapshot = cleaned(AcknowledgeForm(request.POST)), snapshot_of(request)
    problem = next((each for each in problems.find(snapshot, every_cause=True) if each.key == values["problem"]), None)
    if problem is None:
        raise Refusal("That problem is no longer open.")
    title = problem.describe(snapshot.now).title
    acknowledgements.lock()
    if not (seconds := values["minutes"] * 60):
        if not acknowledgements.withdraw(problem.key, title, actor=actor(request)):
            raise Refusal(f"“{title}” was not acknowledged.")
        return f"“{title}” needs attention again."
    if earlier := problems.acknowledgements([problem], snapshot.now).get(problem.key):
        raise Refusal(f"Nothing changed. {acknowledged(earlier, snapshot.now)}")
    if values["seen"] is not None and problem.last_grew > values["seen"]:
        raise Refusal(f"Nothing changed. The problem has grown since this form was shown, and is now “{title}”.")
    what = f"“{title}” for {words.span(seconds)}"
    acknowledgements.acknowledge(
        problem.key, what, seconds=seconds, actor=actor(request), note=values["note"], parts=problem.parts
    )
    return f"Acknowledged {what}."
