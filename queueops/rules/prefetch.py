"""Which jobs a worker may prefetch: claim before it has a slot for them, so that no slot waits for the database."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

WORK_AHEAD = 0.025  # seconds of work for each slot; a task that takes longer is not quick
START_WITHIN = 0.1  # seconds, after which a prefetched job goes back
LARGEST_PAYLOAD = 10_000  # characters; hundreds of larger ones would not reach their executor in that time


class Allowance(NamedTuple):
    """How much one claim may take beyond the free slots."""

    jobs: int = 0
    seconds: float = 0  # the sum of their run times
    run_times: Mapping[str, float] = {}  # of the quick tasks, by name


class Offer(NamedTuple):
    """A ready job that a claim could take."""

    task: str
    priority: int
    can_wait: bool  # It loses nothing if its worker dies before starting it.


class Choice(NamedTuple):
    taken: int  # so many offers, from the first
    prefetched: frozenset[int]  # the positions of those that get no slot yet
    needs_a_slot: bool  # The next offer cannot be taken until a slot is free.


def choose(offers: Sequence[Offer], slots: int, allowance: Allowance) -> Choice:
    """Take the offers in order, and stop at the first that does not fit, so that no job is passed.

    A quick job that cannot wait may have the slot of an earlier job that can. The earlier job is then prefetched.
    """
    run_times = allowance.run_times
    waiting: list[int] = []  # the positions of the jobs that can wait
    seconds = 0.0
    taken = 0
    needs_a_slot = False
    for position, offer in enumerate(offers):
        is_quick = offer.task in run_times
        can_wait = is_quick and offer.can_wait
        if position >= slots:
            if position >= slots + allowance.jobs:
                break
            slots_in_use = position - len(waiting)
            can_swap = is_quick and slots_in_use < slots and offer.priority >= offers[0].priority
            if not (can_wait or can_swap):
                needs_a_slot = True
                break
            seconds += run_times[offer.task]
            if seconds > allowance.seconds:
                break
        if can_wait:
            waiting.append(position)
        taken += 1
    without_a_slot = max(taken - slots, 0)
    return Choice(taken, frozenset(waiting[len(waiting) - without_a_slot :]), needs_a_slot)
