"""What jobs have ended of. It is read from their events, which stay as they are when a job is requeued."""

from collections.abc import Mapping

from queueops.models import Event
from queueops.rules.failures import raised
from queueops.rules.failures.raised import Raised
from queueops.rules.states import STOPPED, Kind, State
from queueops.store import db
from queueops.store.operator.orders import DISCARD


def of_job(job_id: int) -> Raised:
    return of_jobs({job_id: None})[job_id]


def of_jobs(before: Mapping[int, int | None]) -> dict[int, Raised]:
    """Of each job's last ending. ``before`` has, by job, the id of an event after which endings do not count."""
    endings = db.rows(Event).filter(job_id__in=list(before), state__in=[*STOPPED, State.CANCELLED])
    endings = endings.exclude(kind=Kind.CANCELLED, detail=DISCARD)  # A discard does not change why the job failed.
    columns = ("state", "reason", "raised_json", "exception", "note")
    found = dict.fromkeys(before, raised.CANCELLED)
    for event_id, job_id, *ending in endings.order_by("id").values_list("id", "job_id", *columns):
        limit = before[job_id]
        if limit is None or event_id < limit:
            found[job_id] = raised.of_ending(*ending)
    return found
