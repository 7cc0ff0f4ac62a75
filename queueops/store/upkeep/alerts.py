"""What has been said about each problem, and the messages that wait to be sent.

A message is stored in the transaction that remembers having told it, so it is made once and outlives any worker.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict

from queueops.fields import SECOND, to_micros
from queueops.models import Acknowledgement, Alert, Watch
from queueops.rules.alerts import Message, News, NewsKind, Seen, Watched, review
from queueops.rules.channels import SEND_WITHIN, Channel, is_refusal
from queueops.store import db
from queueops.store.vendors.base import Vendor

# Times in seconds.
RETRY_AFTER = 5
RETRY_AT_LEAST_EVERY = 5 * 60
GIVE_UP_AFTER = 24 * 3600
_TAKE_OVER_AFTER = SEND_WITHIN + 10  # a try that has no outcome by then has lost its worker


def watched() -> dict[str, Watched]:
    remembered = db.rows(Watch).filter(id=Watch.ID).values_list("problems", flat=True).first() or {}
    return {key: Watched(**values) for key, values in remembered.items()}


@db.write
def record_look(
    tx: Vendor,
    at: int,
    seen: Mapping[str, Seen],
    word: Callable[[list[News], Channel], list[Message]],
    channels: Sequence[Channel],
    unmended: Collection[str] = (),
) -> None:
    """Remember the problems seen by the check that began ``at``, and queue what is news for each channel."""
    if not db.rows(Watch).filter(id=Watch.ID).exists():
        db.rows(Watch).bulk_create([Watch(id=Watch.ID)], ignore_conflicts=True)
    watch = db.rows(Watch).select_for_update().get(id=Watch.ID)
    if watch.seen_at and at <= to_micros(watch.seen_at) <= tx.now:
        return  # This check was slow, and a later one has overtaken it.
    before = {key: Watched(**values) for key, values in watch.problems.items()}
    watched, news = review(before, seen, at / SECOND, unmended)
    remembered = {key: asdict(each) for key, each in watched.items()}
    db.rows(Watch).filter(id=Watch.ID).update(seen_at=at, problems=remembered)
    cleared = [each.key for each in news if each.change is NewsKind.CLEARED]
    if cleared:
        db.rows(Acknowledgement).filter(problem__in=cleared, at__lte=at).delete()
    alerts = []
    for channel in channels:
        for message in word(news, channel):
            alert = Alert(
                channel=channel.digest, channel_name=channel.name, at=tx.now, try_at=tx.now, **message._asdict()
            )
            alerts.append(alert)
    db.rows(Alert).bulk_create(alerts)
    db.rows(Alert).filter(at__lt=tx.now - GIVE_UP_AFTER * SECOND).delete()


def claim(channel: Channel) -> Alert | None:
    """Claim the channel's next message, if it is due and nobody else is sending it.

    Messages go out in order. Only one that the channel has refused can be overtaken.
    """
    waiting = list(db.rows(Alert).filter(channel=channel.digest).defer("body").order_by("id"))
    now = db.vendor().now if waiting else 0
    # The messages of one incident never overtake each other: one that is resolved before it is opened would stay open.
    held_up: set[str] = set()
    for alert in waiting:
        if alert.incident and alert.incident in held_up:
            continue
        if to_micros(alert.try_at) <= now:
            if not _claim(alert):
                return None
            return db.rows(Alert).filter(id=alert.pk, tries=alert.tries + 1).first()
        if not is_refusal(alert.error):
            break
        held_up.add(alert.incident)
    return None


@db.write
def _claim(tx: Vendor, alert: Alert) -> bool:
    unchanged = db.rows(Alert).filter(id=alert.pk, tries=alert.tries)
    return bool(unchanged.update(tries=alert.tries + 1, try_at=tx.now + _TAKE_OVER_AFTER * SECOND))


@db.write
def settle(tx: Vendor, alert: Alert, error: str) -> None:
    """Record how a claimed try ended. An empty ``error`` means that the message has arrived."""
    row = db.rows(Alert).filter(id=alert.pk)
    if error:
        delay = min(RETRY_AFTER * 2 ** (alert.tries - 1), RETRY_AT_LEAST_EVERY)
        row.filter(tries=alert.tries).update(error=error, try_at=tx.now + delay * SECOND)
    else:
        row.delete()


@db.write
def forget_all(tx: Vendor) -> None:
    """Forget all that was told or acknowledged, which after a restore is about another state of things."""
    db.rows(Watch).delete()
    db.rows(Alert).delete()
    db.rows(Acknowledgement).delete()
