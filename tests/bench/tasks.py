"""The work that every contender does, and its declaration for those that find tasks by import."""

import logging
import random
import time

from django.conf import settings
from django.contrib.auth.models import Permission

TRIAL = settings.TRIAL
logger = logging.getLogger("shop")


def noop(stamp=0):
    """Does nothing, unless it carries a stamp: then it notes when it started. The clock is the whole machine's."""
    if stamp:
        now = time.monotonic()
        with open(TRIAL["stamps"], "a") as stamps:
            stamps.write(f"{stamp} {now}\n")


def query(stamp):
    noop(stamp)
    return Permission.objects.get(id=1).id


def kind_in_the_mix(number):
    """Of twenty jobs, one fails, two have two steps, and two are limited."""
    return {0: "failing", 1: "steps", 11: "steps", 2: "limited", 12: "limited"}.get(number % 20, "plain")


def mixed(stamp, number):
    """What all the jobs of the mix do."""
    found = query(stamp)
    logger.info("Sent the receipt for order %s.", number)
    if kind_in_the_mix(number) == "failing":
        raise RuntimeError(f"order {number} is out of stock")
    return found


def for_a_peer(stamp=0, number=0):
    """The trial's workload."""
    if (workload := TRIAL.get("workload")) == "mixed":
        return mixed(stamp, number)
    return query(stamp) if workload == "query" else noop(stamp)


def job(stamp=0):
    noop(stamp)


if TRIAL["contender"] == "queueops":
    import queueops

    job = queueops.task(job)

    @queueops.task(max_running=1)
    def limited(stamp=0):
        noop(stamp)
        time.sleep(3000)

    RATED = {size: queueops.task(name=f"rated {size}", rate=f"{size}/s")(lambda: None) for size in (10, 500)}

    @queueops.task(rate="1/d", rate_by=lambda key: key)
    def daily(key):
        pass

    @queueops.task(ordered_by=lambda line, stamp=0: line)
    def ordered(line, stamp=0):
        noop(stamp)

    @queueops.task
    def broken():
        raise AssertionError("This task is paused.")

    @queueops.task
    def slow():
        time.sleep(random.uniform(0.1, 0.5))

    @queueops.task
    def long(stamp):
        noop(stamp)
        time.sleep(3000)

    @queueops.task(takes_context=True)
    def receiver(context, timeout=None):
        noop(context.receive("stamp", timeout=timeout))

elif TRIAL["contender"] in ("django-tasks-db", "django-ox", "dj-queue"):
    from django.tasks import task

    job = task(job)
