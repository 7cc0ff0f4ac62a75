"""Paused tasks, paused tenants and open breakers, in words."""

from datetime import datetime

from queueops.display import words
from queueops.models import Breaker, JobPause
from queueops.queries.clock import seconds_between


def clause(holder: JobPause | Breaker, now: datetime) -> str:
    """As in "Waiting: the task shop.sync is paused"."""
    if isinstance(holder, Breaker):
        return f"the {holder} is open, after failures with {holder.exception}; {next_probe(holder, now)}"
    ends = f" for another {words.span(seconds_between(now, holder.until))}" if holder.until else ""
    return f"the {holder} is paused{ends}" + (f" ({holder.reason})" if holder.reason else "")


def next_probe(breaker: Breaker, now: datetime) -> str:
    if breaker.probe_id:
        return f"job {breaker.probe_id} is probing it"
    if breaker.probe_at and seconds_between(now, breaker.probe_at) > 0:
        return f"one job probes it {words.relative(breaker.probe_at, now)}"
    return "the next job to start probes it"


def account(holder: JobPause | Breaker, now: datetime) -> str:
    """How it came about, and how it will end."""
    if isinstance(holder, JobPause):
        ends = f", and resumes {words.relative(holder.until, now)}" if holder.until else ""
        said = f"Paused by {holder.actor or 'someone'} {words.ago(holder.at, now)}{ends}"
        return f"{said}: “{holder.reason}”." if holder.reason else f"{said}."
    opened = f"Opened {words.ago(holder.opened_at or now, now)}, as jobs of {', '.join(holder.tasks)} kept failing."
    last = f"The last was job {holder.failed_id}, with {holder.exception}."
    return f"{opened} {last} Its jobs wait, using no attempt, and {next_probe(holder, now)}."
