"""Jobs in every situation, made through the real store, and a way to read pages."""

import html
import re
from types import SimpleNamespace
from urllib.parse import urlencode

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission
from django.test import Client

import queueops
from queueops.models import Job, Schedule
from queueops.rules.failures.causes import signature_of
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.tracebacks import traceback_of
from queueops.rules.schedules.cron import Cron
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import storable
from queueops.store.records import Report
from queueops.store.schedules import declared_schedules, schedule_rows
from queueops.store.upkeep import rollups
from tests.store.puppet import Puppet, ago, expire, mark, recover, report, save_output
from tests.support.jobs import without_code

PAGES = [
    "", "jobs/", "leases/", "quarantine/", "dead/", "retrying/", "workers/", "queues/", "task/", "schedules/", "audit/",
    "held/", "batches/", "tenants/",
]  # fmt: skip
POLL = {"HX-Request": "true", "HX-Trigger": "poll"}


@queueops.task(on_crash="quarantine")
def careful():
    pass


@queueops.task(ordered_by=lambda customer: customer, queue_name="lines", max_attempts=1)
def in_order(customer):
    pass


def user_with(*codenames, name="olga"):
    user = get_user_model().objects.create_user(name, password="pass")
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="queueops", codename__in=codenames))
    return user


def client_with(*codenames, name="olga", **options):
    client = Client(**options)
    client.force_login(user_with(*codenames, name=name))
    return client


def text(response):
    """What a person reads on the page, the notice included."""
    assert response.status_code == 200
    markup = re.sub(r"<(aside|dialog|template|head)\b.*?</\1>", "", response.text, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def listed(response):
    return [int(job_id) for job_id in re.findall(r'<li id="job-(\d+)"', response.text)]


def field(response, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', response.text)[1])


def next_link(response):
    link = re.search(r'href="([^"]*)" rel="next"', response.text)
    return link and response.request["PATH_INFO"] + html.unescape(link[1])


def enqueue_many(count, task="echo", **options):
    declared = queueops.get_task(task).using(**options)
    return queueops.enqueue_many(declared.prepare(value=n) for n in range(count))


def settle(worker, reports):
    """As a worker does it, with the rollups."""
    worker.cycle(reports=reports)
    list(rollups.add_tallies())


def failure(claim, error):
    """Unmasked, as version 0.1.0 stored it."""
    try:
        raise error
    except Exception:
        note = f"{type(error).__name__}: " + storable(error, 300).strip().partition("\n")[0]
        text, signature = traceback_of(error, Mask()), signature_of(error, Mask())
        return Report(claim, Outcome(Ending.ERROR, None, note, text, signature), 0.2)


def failed(count=1, error=None, *, task="echo", queue="failing", max_attempts=1):
    """Dead letters or, with attempts left, retrying jobs."""
    ids = enqueue_many(count, task, queue_name=queue, max_attempts=max_attempts)
    worker = Puppet(f"on-{queue}", queues=[queue])
    settle(worker, [failure(claim, error or KeyError("colour")) for claim in worker.claim(count)])
    Job.objects.filter(id__in=ids, state="scheduled").update(run_after=ago(-3600))  # not due however slow the test
    return ids


def claimed(task="echo", kwargs=None, *, queue="billing", **options):
    takes_these = task != "echo" or set(kwargs or ()) <= {"value"}
    queueops.enqueue(task if takes_these else without_code(task), kwargs, queue_name=queue, **options)
    worker = Puppet(f"on-{queue}", queues=[queue])
    return worker, worker.claim_one()


def ended(ending, result=None, **job):
    worker, claim = claimed(**job)
    settle(worker, [report(claim, ending, result)])
    return Job.objects.get(id=claim.job_id)


def lost_inside(*names, verdict="dead", **job):
    """The claim of a job that is now quarantined, because its worker was lost inside these steps."""
    _, claim = claimed(**job)
    for name in names:
        mark(claim, "start", name)
    expire(claim)
    recover(verdict)
    return claim


def cancelled_inside(name):
    """The id of a job that ana cancelled inside this step, just before its worker died."""
    _, claim = claimed()
    mark(claim, "start", name)
    queueops.cancel(claim.job_id, actor="ana", note="the customer rang")
    expire(claim)
    recover("dead")
    return claim.job_id


def busy_shop(word="plain"):
    """One of everything, with `word` wherever a job or an operator can put text."""
    job = {"task": f"t{word}", "kwargs": {word: word}, "queue": f"q{word}"}
    member = queueops.get_task("echo").using(queue_name="batched", max_attempts=1).prepare(word)
    batch = queueops.batch([member], name=word)
    worker = Puppet("on-batched", queues=["batched"])
    settle(worker, [failure(worker.claim_one(), ValueError(word))])
    *_, behind = (in_order.enqueue(word).id for _ in range(2))
    Puppet("on-lines", queues=["lines"]).work("error")
    uncertain = lost_inside(word, verdict="unknown", key=word, **job)
    mark(uncertain, "finish", word, f'"{word[:8]}"')
    save_output(uncertain, word)
    ids = [uncertain.job_id, ended("returned", word, **job).id, ended("permanent", **job).id]
    for attempts in (1, 5):
        ids += failed(1, ValueError(word), task=f"t{word}", queue=f"q{word}", max_attempts=attempts)
    _, running = claimed(**job)
    save_output(running, word, {"done": 1, "total": 4, "note": word})
    waiting = [queueops.enqueue(f"t{word}", {word: word}, queue_name=f"q{word}", tenant=word).id for _ in range(2)]
    queueops.cancel(waiting[0], actor=word, note=word)
    queueops.pause(f"q{word}", actor=word, reason=word)
    declared_schedules.declare({f"t{word}": Cron("0 3 * * *", "Europe/Paris")})
    Schedule.objects.update(next_at=ago(3600))
    queueops.schedule(word, queueops.get_task(f"t{word}").prepare(**{word: word}), every=30)
    schedule_rows.pause(word, stored=True, actor=word, reason=word)
    jobs = [*ids, behind, running.job_id, *waiting, batch.jobs.get().id]
    pages = [*PAGES, f"task/?{urlencode({'name': f't{word}'})}", *(f"jobs/{job_id}/" for job_id in jobs)]
    pages.append(f"batches/{batch.id}/")
    return SimpleNamespace(pages=pages, uncertain=ids[0], dead=ids[3], retrying=ids[4], worker=running.worker)
