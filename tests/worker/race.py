"""Four processes enqueue one key at the same instant, and then all claim at the same instant."""

import multiprocessing
import os

import django

from tests.support.board import board


def race(barrier):
    from tests.store.puppet import Puppet
    from tests.support.shop.tasks import echo

    worker = Puppet(str(os.getpid()))
    barrier.wait()
    board.note("enqueued", echo.using(key="contested").enqueue().id)
    barrier.wait()
    board.note("claimed", worker.claim_ids())


if __name__ == "__main__":
    django.setup()
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(4)
    for _ in range(barrier.parties):
        forking.Process(target=race, args=[barrier]).start()
