"""A Celery app with tasks that know nothing of queueops. Its broker is queueops:// only where a test says so."""

import functools
import json
import logging
import os
import signal
import threading
import time

from celery import Celery, Task, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded
from django.db import transaction

from tests.support.board import Board, board

VARIABLE = "QUEUEOPS_TEST_CELERY"
ON_QUEUEOPS = {"broker_url": "queueops://", "result_backend": "queueops://"}

app = Celery("shop", set_as_current=False)
app.conf.update({"broker_url": "memory://"} | json.loads(os.environ.get(VARIABLE, "{}")))
task = functools.partial(app.task, shared=False)


class Declined(Exception):
    pass


class Noting(Task):
    def on_success(self, retval, task_id, args, kwargs):
        board.note("hooks", ["success", retval, self.AsyncResult(task_id).state])

    def on_retry(self, exc, task_id, args, kwargs, einfo):
        board.note("hooks", ["retry", type(exc).__name__])

    def on_failure(self, exc, task_id, args, kwargs, einfo):
        board.note("hooks", ["failure", type(exc).__name__])


@task(name="store.add")
def add(x, y):
    return x + y


@task(name="store.echo")
def echo(value, password=None):
    return value


@task(name="store.talkative", bind=True)
def talkative(self, password=None, value=None):
    logging.getLogger("shop").info("Running %r with %s", self.request, password)
    return {"said": password}


@task(name="store.noted")
def noted(value):
    board.note("noted", value)
    return value


@task(name="store.unheard", ignore_result=True)
def unheard(value):
    return value


@task(name="store.on_error")
def on_error(request, exc, traceback):
    board.note("errors", type(exc).__name__)


@task(name="store.charge", base=Noting)
def charge(amount, password=None):
    if not board.is_open("provider"):
        raise Declined(f"Refused for {password}", amount)
    return amount


@task(name="store.flaky", base=Noting, bind=True, autoretry_for=[ConnectionError], default_retry_delay=0, max_retries=2)
def flaky(self, failures):
    board.note("retries", self.request.retries)
    if self.request.retries < failures:
        raise ConnectionError("The partner is down.")
    return "sent"


@task(name="store.count_down", bind=True, max_retries=0)
def count_down(self, number, throw=True, **options):
    if number:
        self.retry(args=[number - 1, throw], countdown=0, max_retries=50, throw=throw, **options)
    return number


@task(name="store.ends", bind=True, throws=(KeyError,))
def ends(self, how):
    self.update_state(state="WORKING", meta={"how": how})
    raise {"expected": KeyError("gone"), "ignore": Ignore(), "reject": Reject("unfit"), "exit": SystemExit(3)}[how]


@task(name="store.bounces", bind=True, acks_late=True)
def bounces(self):
    if not self.request.delivery_info["redelivered"]:
        raise Reject("not now", requeue=True)
    return self.request.retries


@task(name="store.replaced", bind=True)
def replaced(self, value):
    return self.replace(add.s(value, 1) | add.s(10))


@task(name="store.grows", bind=True)
def grows(self, value):
    self.add_to_chord(echo.s(value + 1))
    return value


@task(name="store.waits_for_another")
def waits_for_another():
    return add.delay(1, 1).get(timeout=1)


@task(name="store.export", bind=True)
def export(self):
    with transaction.atomic():
        self.update_state(state="PROGRESS", meta={"current": 3, "total": 4})
        board.wait_at("export")
    return "done"


@task(name="store.held", base=Noting)
def held(value, gate="go"):
    board.note("started", value)
    board.wait_at(gate)
    return value


@task(name="store.held_late", acks_late=True)
def held_late(value, gate="go"):
    return held.run(value, gate)


class DiesAfterItsWork(Task):
    def on_success(self, *args):
        if not board.notes("died"):
            board.note("died")
            os.kill(os.getpid(), signal.SIGKILL)


@task(name="store.dies_after_its_work", base=DiesAfterItsWork, acks_late=True)
def dies_after_its_work(value):
    return value


@task(name="store.tidy", soft_time_limit=0.2)
def tidy():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        return "saved what it had"


@task(name="store.where", bind=True)
def where(self):
    return [os.getpid(), threading.current_thread() is threading.main_thread(), self.request.headers]


@task(name="store.in_line", queueops={"ordered_by": lambda customer, **_: customer})
def in_line(customer, succeeds):
    assert succeeds


@task(name="store.reindex", queueops={"unique": True}, rate_limit="120/m")
def reindex(page):
    return page


def _noting(name):
    def receive(**_):
        if VARIABLE in os.environ and Board.VARIABLE in os.environ:
            board.note("signals", name)

    getattr(signals, name).connect(receive, weak=False)


WORKER_SIGNALS = ["celeryd_init", "worker_init", "worker_ready", "worker_process_init"]
WORKER_SIGNALS += ["worker_shutting_down", "worker_process_shutdown", "worker_shutdown"]
for each in WORKER_SIGNALS:
    _noting(each)


@task(name="store.guarded", autoretry_for=[ConnectionError], default_retry_delay=0, queueops={"breaker": True})
def guarded():
    board.note("calls")
    if not board.is_open("provider"):
        raise ConnectionError
