"""When a handler is aborted, and when its executor is retired or killed for not stopping."""

import logging
import time

from queueops.conf import config
from queueops.executor.attempt import timed_out
from queueops.rules.endings import Ending, Outcome
from queueops.worker.held import NEVER, Attempt, Host
from queueops.worker.pool import Pool

logger = logging.getLogger("queueops.worker")

ABORT_GRACE = 5.0  # seconds that an aborted handler gets to stop by itself
_CANNOT_RENEW = Outcome(Ending.INTERRUPTED, note="Stopped because its lease could not be renewed in time.")


def enforce(pool: Pool) -> None:
    """Call it many times a second, holding the pool's lock."""
    now, settings = time.monotonic(), config()
    warning = min(ABORT_GRACE, (settings.lease - settings.heartbeat) / 4)
    for attempt in list(pool.held.values()):
        if attempt.claim.timeout and now > attempt.started + attempt.claim.timeout:
            pool.abort(attempt, timed_out(attempt.claim))
        elif now > attempt.lease_until - warning:
            pool.abort(attempt, _CANNOT_RENEW)
    for host in pool.hosts:
        _enforce_on(host, now)


def _enforce_on(host: Host, now: float) -> None:
    running = host.running.values()
    stuck = sum(now > attempt.aborted_at + ABORT_GRACE for attempt in running)
    if stuck and host.kill_at == NEVER:
        logger.warning("Executor %s is retired: a handler in it will not stop.", host.child.pid)
        host.retired, host.kill_at = True, now + config().shutdown_grace
    if now >= host.kill_at or 0 < stuck == len(running) or any(_cannot_wait(attempt, now) for attempt in running):
        host.kill()
    elif (host.retired or host.solo) and not running:
        host.quit()


def _cannot_wait(attempt: Attempt, now: float) -> bool:
    """Whether an aborted handler must end now, even at its neighbours' cost."""
    # One that was aborted only after its lease ran out has been frozen, and gets the usual time to give its evidence.
    out_of_lease = attempt.aborted_at < attempt.lease_until - 0.1 < now
    return out_of_lease or (attempt.blocks_writers and now > attempt.aborted_at + config().lease / 6)
