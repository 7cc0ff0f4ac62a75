"""The one handler that every contender runs, and its declaration for those that find tasks by import."""

import time

from django.conf import settings

TRIAL = settings.TRIAL


def noop(stamp=0):
    """Does nothing, unless it carries a stamp: then it notes when it started. The clock is the whole machine's."""
    if stamp:
        now = time.monotonic()
        with open(TRIAL["stamps"], "a") as stamps:
            stamps.write(f"{stamp} {now}\n")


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
    def long(stamp):
        noop(stamp)
        time.sleep(3000)

    @queueops.task(takes_context=True)
    def receiver(context, timeout=None):
        noop(context.receive("stamp", timeout=timeout))

elif TRIAL["contender"] in ("django-tasks-db", "django-ox", "dj-queue"):
    from django.tasks import task

    job = task(job)
