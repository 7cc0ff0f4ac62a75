"""The trials of `workflows`. Each runs in a process of its own."""

import random
import resource
import sys
import time

from tests.bench.harness import setting, stamps, workers

DAY = 86400


def wait_for(condition, process, interval=0.002, timeout=900):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, "the worker has exited"
        assert time.monotonic() < deadline, "the work did not end"
        time.sleep(interval)


def store_batch(contender):
    """The first member and the `then` job note when they start."""
    contender.store_batch([1, *[0] * (setting("count") - 1)], then=2)


def end_of_batch(contender, process, stamped=0):
    """When the `then` job's completion was stored. It is asked only once that job has started."""
    stamps(stamped + 2, process=process)
    wait_for(contender.then_completed, process)
    ended = time.monotonic()
    assert (completed := contender.completed_members()) == setting("count"), completed
    return ended


def backlog(contender):
    """Seconds to store a batch with no worker up, and then from the first member's start to the end of `then`."""
    began = time.monotonic()
    store_batch(contender)
    storing = time.monotonic() - began
    with workers() as process:
        ended = end_of_batch(contender, process)
    return storing, ended - min(start for _, start in stamps(2))


def end_to_end(contender):
    """Seconds from the call to the end of `then`, with idle workers. Celery's start while it is still publishing."""
    with workers() as process:
        contender.enqueue(1)
        stamps(1, process=process)
        time.sleep(1)
        began = time.monotonic()
        store_batch(contender)
        return end_of_batch(contender, process, stamped=1) - began


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def storing(contender):
    """Seconds to store a batch from a generator, and the most that this process had resident before and after."""
    contender.store_batch([0] * 10, then=0)
    before, began = peak_megabytes(), time.monotonic()
    contender.store_batch((0 for _ in range(setting("count"))), then=0)
    figures = time.monotonic() - began, before, peak_megabytes()
    assert contender.batch.pending == setting("count")
    return figures


def suspend(contender):
    """Workers run each job as far as its `receive`. Half of them have a timeout, of a day."""
    import queueops
    from queueops.models import Job
    from queueops.store import db
    from tests.bench import tasks

    queueops.enqueue_many(tasks.receiver.prepare(DAY if n % 2 else None) for n in range(setting("count")))
    with workers() as process:
        wait_for(lambda: not contender.unfinished(), process, interval=0.5)
    if db.vendor().connection.vendor == "postgresql":
        db.vendor().execute("VACUUM ANALYZE")  # Or autovacuum would do it during one of the drains.
    return Job.objects.filter(state="suspended").count()


def resuming(contender):
    """Milliseconds from calling `send` to the line after `receive`, for each of many jobs, on an idle worker."""
    import queueops
    from tests.bench import tasks

    warm_up, gaps = 10, random.Random(1)
    ids = queueops.enqueue_many(tasks.receiver.prepare() for _ in range(warm_up + setting("count")))
    with workers() as process:
        wait_for(lambda: not contender.unfinished(), process, interval=0.05)
        for sent, job_id in enumerate(ids, 1):
            queueops.send(job_id, "stamp", time.monotonic())
            time.sleep(gaps.uniform(0.03, 0.06))
            seen = stamps(sent, process=process)
    return [(start - stamp) * 1000 for stamp, start in seen[warm_up:]]
