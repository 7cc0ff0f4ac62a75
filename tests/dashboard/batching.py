"""Batches whose true figures are known."""

import queueops
from queueops.rules.failures.endings import Ending
from tests.dashboard.situations import failure, settle
from tests.store.puppet import Puppet, report


def batch_with(*, completed=0, dead=(), retrying=0, quarantined=0, running=0, waiting=0, queue="rows", **options):
    """``dead`` has an error for each dead member. The members are in the order of the arguments."""
    echo = queueops.get_task("echo").using(queue_name=queue)
    attempts = [1] * (completed + len(dead)) + [5] * (retrying + quarantined + running + waiting)
    requests = (echo.using(max_attempts=most).prepare(value=n) for n, most in enumerate(attempts))
    batch, worker = queueops.batch(requests, **options), Puppet(f"on-{queue}", queues=[queue])
    started = len(attempts) - waiting
    claims = iter(sorted(worker.claim(started), key=lambda claim: claim.job_id) if started else ())
    reports = [report(next(claims), Ending.RETURNED) for _ in range(completed)]
    reports += [failure(next(claims), error) for error in [*dead, *[OSError("later")] * retrying]]
    reports += [report(next(claims), Ending.PERMANENT) for _ in range(quarantined)]
    settle(worker, reports)
    return batch
