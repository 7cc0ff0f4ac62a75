"""Which of the stylesheet's colours goes with a status."""

from queueops.queries.workers import JudgedWorker, Status

_WORKERS = {
    Status.DEAD: "bad",
    Status.BROKEN: "bad",
    Status.SILENT: "warn",
    Status.UNVERIFIED: "warn",
    Status.LATE: "warn",
    Status.LIVE: "good",
}


def worker_tone(worker: JudgedWorker) -> str:
    return _WORKERS.get(worker.status, "neutral")
