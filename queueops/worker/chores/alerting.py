"""The chores that watch for problems and send alerts. Without ``ALERTS`` they only end acknowledgements."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime

from django.db import Error

from queueops import problems
from queueops.conf import config
from queueops.delivery import Delivery, keeps_incidents
from queueops.fields import SECOND, to_micros
from queueops.problems import messages
from queueops.queries.snapshot import Snapshot
from queueops.rules.alerts import Message, News, Seen
from queueops.rules.channels import Channel
from queueops.store import db
from queueops.store.operator import acknowledgements
from queueops.store.upkeep import alerts
from queueops.worker.chores.maintenance import Chore, Lane, Rest, Unable
from queueops.worker.log import logger

_LOOK_EVERY = 3  # seconds


def chores() -> list[Chore]:
    """The alerting chores. Each channel has its own, so that one which hangs does not hold up another."""
    found = [Chore(Lane.SLOW, _watch_acknowledged, every=5)]
    if config().alerts:
        found.append(Chore(Lane.SLOW, lambda: _with_snapshot(look), every=_LOOK_EVERY))
    for channel in config().alerts:
        found.append(Chore(Lane.PROMPT, functools.partial(send, channel), every=1, while_stopping=True))
    return found


def _watch_acknowledged() -> Iterator[None]:
    if problems.any_acknowledged():
        yield from _with_snapshot(end_acknowledgements)


def _with_snapshot(looking: Callable[[Snapshot], None]) -> Iterator[None]:
    try:
        looking(Snapshot())
    except Error:
        raise
    except Exception:  # The search reads rows of every kind and age, and jobs must go on whatever it finds there.
        logger.exception("Could not look for problems, so no alert is sent about them.")
    yield None


def end_acknowledgements(snapshot: Snapshot) -> None:
    """End the acknowledgements of problems that have cleared or grown, or they would hide the next incident."""
    found = problems.find(snapshot, every_cause=True)
    wavers = {problem.key: problem.wavers for problem in found}
    outgrown = wavers.keys() - problems.acknowledgements(found, snapshot.now).keys()
    acknowledgements.end_cleared(to_micros(snapshot.now), wavers, outgrown)


def look(snapshot: Snapshot) -> None:
    """Find the problems, and queue a message for each channel if there is news."""
    now = snapshot.now
    found = {problem.key: problem for problem in problems.urgent(snapshot)}
    acknowledged = problems.acknowledgements(found.values(), now) if found else {}
    seen = {
        key: Seen(
            title=problem.describe(now).title,
            wavers=problem.wavers,
            clears=problem.clears,
            latest=_seconds(problem.latest),
            acknowledged=key in acknowledged,
            oldest=_seconds(problem.oldest),
            kind=problem.kind,
            subject=problem.subject,
            parts=problem.parts,
        )
        for key, problem in found.items()
    }
    missing = {key: known for key, known in alerts.watched().items() if key not in found and known.is_open}
    unmended = problems.unmended(snapshot, found.values(), missing)
    pagers = set(filter(keeps_incidents, config().alerts))

    def word(news: list[News], channel: Channel) -> list[Message]:
        # A channel would hear of its own outage only once that is over.
        news = [each for each in news if each.watched.subject != channel.digest]
        if channel in pagers:
            return messages.one_for_each(news, found, now)
        return messages.together(news, found, now)

    alerts.record_look(to_micros(now), seen, word, config().alerts, unmended)


def _seconds(moment: datetime | None) -> float | None:
    return to_micros(moment) / SECOND if moment else None


def send(channel: Channel) -> Iterator[Rest | Unable]:
    """Send the channel's messages that are due. A worker that stops meanwhile leaves the message to another."""
    while alert := alerts.claim(channel):
        with closing(Delivery(channel, messages.as_sent(alert, db.now()))) as delivery:
            while (error := delivery.outcome()) is None:
                yield Rest(0.1)
        alerts.settle(alert, error)
        if error:
            logger.warning("An alert did not reach %s, and will be tried again: %s.", channel.name, error)
            yield Unable()
        else:
            logger.info("Sent to %s: %s", channel.name, alert.title)
