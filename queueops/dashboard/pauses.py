"""Pause and resume a task or a tenant, and close a breaker."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django import forms
from django.http import HttpRequest

from queueops import pausing
from queueops.dashboard.shell.access import action, actor
from queueops.dashboard.shell.forms import Refusal, SeenForm, cleaned, refuse_a_blank_reason
from queueops.display import pauses, words
from queueops.models import Breaker, JobPause
from queueops.queries.figures.counts import Size
from queueops.queries.flow import blocked, holds
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import GateName, Hold
from queueops.rules.pauses import Scope, Target
from queueops.store.operator import job_pauses

SHOWN = 100


class ResumeForm(SeenForm):
    scope = forms.ChoiceField(choices=[(scope.value, scope.value) for scope in Scope])
    name = forms.CharField(max_length=255, strip=False)


class PauseForm(ResumeForm):
    scope = forms.ChoiceField(choices=[(scope.value, scope.value) for scope in (Scope.TASK, Scope.TENANT)])
    minutes = forms.IntegerField(required=False, min_value=1, max_value=366 * 24 * 60)


@dataclass(frozen=True)
class Row:
    key: str
    target: Target
    since: datetime | None
    account: str
    failed_id: int | None  # the job that failed last, of a breaker
    held: Size


def rows(holders: Iterable[JobPause | Breaker], now: datetime) -> list[Row]:
    by_hold = {Hold(GateName.PAUSE.value, holder.key): holder for holder in holders}
    sizes = blocked.sizes(by_hold, holds.CAP) if by_hold else {}
    found = []
    for hold, holder in by_hold.items():
        since, failed_id = (holder.opened_at, holder.failed_id) if isinstance(holder, Breaker) else (holder.at, None)
        found.append(Row(holder.key, holder.target, since, pauses.account(holder, now), failed_id, sizes[hold]))
    return found


def of_task(name: str, breaker: object, snapshot: Snapshot) -> list[Row]:
    """``breaker`` is the task's option."""
    pause = snapshot.job_pauses.get(Target(Scope.TASK, name).key)
    names = (name, breaker)
    breakers = [each for each in snapshot.breakers.values() if each.name in names or name in each.tasks]
    return rows([pause, *breakers] if pause else breakers, snapshot.now)


def of_tenant(name: str, snapshot: Snapshot) -> list[Row]:
    pause = snapshot.paused_tenants.get(name) if name else None
    return rows([pause] if pause else [], snapshot.now)


@action
def pause(request: HttpRequest) -> str:
    refuse_a_blank_reason(request.POST)
    values = cleaned(PauseForm(request.POST))
    target = Target(values["scope"], values["name"])
    length = timedelta(minutes=values["minutes"]) if values["minutes"] else None
    if earlier := job_pauses.pause_unless_paused(target, actor=actor(request), reason=values["note"], until=length):
        why = f" ({earlier.reason})" if earlier.reason else ""
        raise Refusal(f"Already paused by {earlier.actor or 'someone'}{why}. To change that pause, resume it first.")
    ends = f"for {words.span(length.total_seconds())}" if length else "until it is resumed"
    return f"Paused the {target} {ends}. {pausing.doubt_about(target) or 'Jobs that are running will finish.'}"


@action
def resume(request: HttpRequest) -> str:
    values = cleaned(ResumeForm(request.POST))
    target = Target(values["scope"], values["name"])
    is_breaker = target.scope == Scope.BREAKER
    if not job_pauses.resume(target, actor=actor(request), note=values["note"], shown_at=values["seen"]):
        raise Refusal(f"The {target} was not {'open' if is_breaker else 'paused'}.")
    return f"{'Closed' if is_breaker else 'Resumed'} the {target}."
