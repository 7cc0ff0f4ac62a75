"""What others do to the queue's database."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.display import words
from queueops.problems.base import Description, Problem, Survey
from queueops.queries import old_transactions
from queueops.queries.clock import seconds_between
from queueops.queries.old_transactions import Holder, HolderKind

_HARM = "PostgreSQL cannot clear the rows that jobs leave behind, so the queue can slow down."


@dataclass(frozen=True)
class BlockedVacuum(Problem):
    """Its subject is the kind of holder, with its pid or name."""

    kind = "blocked_vacuum"
    icon = "alert"
    alerts = False  # Every long backup is one. If jobs come to wait too long, that alerts.

    holder: Holder

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for holder in old_transactions.holders(survey.now):
            yield cls(holder, subject=f"{holder.kind} {holder.name}", since=holder.began)

    def describe(self, now: datetime) -> Description:
        holder = self.holder
        if holder.began:
            age = words.span(seconds_between(holder.began, now))
        else:
            age = f"at least {words.span(holder.at_least)}"
        title = f"{_name(holder)} has held vacuum back for {age}"
        return Description(title, f"{_facts(holder)} {_HARM} {_advice(holder)}".strip())


def _name(holder: Holder) -> str:
    match holder.kind:
        case HolderKind.SESSION:
            return f"Database session {holder.name}"
        case HolderKind.PREPARED:
            return "A prepared transaction"
        case HolderKind.SLOT:
            return f"Replication slot {holder.name}"
        case HolderKind.STANDBY:
            return f"The standby of session {holder.name}"


def _facts(holder: Holder) -> str:
    if not holder.user:
        return ""
    facts = [f"User {holder.user}"]
    if holder.application:
        facts.append(f"application {holder.application}")
    if holder.state:
        facts.append(holder.state)
    said = f"{', '.join(facts)}."
    if holder.kind is HolderKind.SESSION and not holder.state:
        said += " A role with pg_read_all_stats would see its state and exact age."
    return said


def _advice(holder: Holder) -> str:
    match holder.kind:
        case HolderKind.SESSION:
            return f"Let a backup finish. Otherwise end its transaction: SELECT pg_terminate_backend({holder.name});"
        case HolderKind.PREPARED:
            quoted = holder.name.replace("'", "''")
            return f"If it is abandoned, commit it or undo it: ROLLBACK PREPARED '{quoted}';"
        case HolderKind.SLOT:
            drop = f"SELECT pg_drop_replication_slot('{holder.name}');"
            return f"End the long query on its standby. If that standby is gone for good: {drop}"
        case HolderKind.STANDBY:
            return "End the long query on that standby, or turn its hot_standby_feedback off."
