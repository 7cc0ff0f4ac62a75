"""Column definitions that several tables share."""

from enum import StrEnum
from typing import Any

from django.db import models


def choices_of(words: type[StrEnum]) -> list[tuple[str, str]]:
    return [(word.value, word.replace("_", " ")) for word in words]


def job_link(related_name: str, *, db_index: bool = True) -> Any:
    # No database constraint: checking one would lock the job's row for every event. Pruning deletes both sides.
    return models.ForeignKey(
        "Job", models.DO_NOTHING, db_constraint=False, db_index=db_index, related_name=related_name
    )
