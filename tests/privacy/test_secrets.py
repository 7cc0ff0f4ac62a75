"""No secret that a job is given comes out again, whichever way it went in."""

import json
import logging
import re

import pytest
import sentry_sdk
from django.db import transaction
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from sentry_sdk.integrations.logging import LoggingIntegration

import queueops
from queueops import masking
from queueops.dashboard.shell import rendering
from queueops.display.jobs.shown import ShownJob
from queueops.models import Alert, Audit, Batch, Cause, Job, Log, Watch
from queueops.queries.snapshot import Snapshot
from queueops.rules.secrets.masks import MASKED
from queueops.testing import run_jobs
from queueops.worker.chores import alerting
from tests.cli.command import cli
from tests.dashboard.shell.test_masking import everything_shown
from tests.dashboard.situations import listed
from tests.privacy import handlers
from tests.support.databases import delete_all_rows
from tests.support.jobs import reaches, without_code


def send_to_a_workflow(secret):
    job = handlers.sent.enqueue()
    queueops.send(job.id, "login", {"card_number": secret})
    run_jobs()
    cli("send", job.id, f"approval of {secret}", "true")


WAYS_IN = {
    "position": lambda secret: handlers.by_position.enqueue("ann", secret),
    "keyword": lambda secret: handlers.by_keyword.enqueue(login={"private_key": secret}),
    "url": lambda secret: handlers.in_a_url.enqueue(f"postgres://ann:{secret}@db/shop"),
    "typed": lambda secret: handlers.typed.enqueue(secret),
    "meta": lambda secret: handlers.in_meta.using(meta={"session": secret}).enqueue(),
    "large": lambda secret: handlers.large.using(key=f"for {secret}").enqueue("x" * 20_000, api_key=secret),
    "django": lambda secret: handlers.of_django.enqueue("ann", secret),
    "django with context": lambda secret: handlers.of_django_with_context.enqueue(secret, "ann"),
    "hook": lambda secret: handlers.hooked.using(meta={"upstream": secret}).enqueue(api_key=secret),
    "members": lambda secret: handlers.from_members.enqueue(secret[::-1]),
    "sent by name": lambda secret: queueops.send(handlers.sent_by_name.enqueue("otp").id, "otp", secret, note=secret),
    "sent by a job": lambda secret: handlers.sends.enqueue(handlers.sent_by_name.enqueue("word").id, secret),
    "sent": send_to_a_workflow,
    "step": lambda secret: handlers.from_a_step.enqueue(secret[::-1]),
    "step to result": lambda secret: handlers.as_its_result.enqueue(secret[::-1]),
    "child's result": lambda secret: handlers.from_a_child.enqueue(secret[::-1]),
    "batch's result": lambda secret: handlers.from_a_batch.enqueue(secret[::-1]),
    "to a child": lambda secret: handlers.to_a_child.enqueue(secret),
}
# Each begins with a word that occurs nowhere else, even backwards, and that no escape changes.
WORD = "qz_j"
SECRETS = st.text("\\'<>&%+=9é😀", max_size=3).map(lambda joint: f"{WORD}{joint}wwwk")


class Sentry(sentry_sdk.Transport):
    sent = []

    def capture_envelope(self, envelope):
        self.sent.append(envelope.serialize().decode())


@pytest.fixture
def project(sqlite, settings):
    settings.QUEUEOPS = {"MIDDLEWARE": ["queueops.middleware.Sentry"], "ALERTS": ["unsent://a"]}
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
    integrations = [LoggingIntegration(event_level=logging.ERROR)]
    client = sentry_sdk.Client(
        dsn="http://public@127.0.0.1/1", transport=Sentry, integrations=integrations, default_integrations=False
    )
    sentry_sdk.get_global_scope().set_client(client)
    yield
    sentry_sdk.get_global_scope().set_client(None)
    client.close()


def raised_errors(secret):
    said = []
    for job in Job.objects.all():
        calls = [job.get_result, lambda: queueops.send(job.id, f"look up {secret}", 1)]  # noqa: B023
        if job.key:
            calls.append(lambda: queueops.enqueue("other", key=job.key))  # noqa: B023
        for call in calls[: 1 if job.state == "completed" or not (job.key or job.steps.exists()) else None]:
            try:
                with transaction.atomic():
                    call()
                    transaction.set_rollback(True)
            except (queueops.JobFailed, queueops.InvalidTransition, queueops.IdempotencyConflict) as error:
                said.append(str(error))
    return " ".join(said)


def ways_out(client, secret):
    alerting.look(Snapshot())
    Watch.objects.update(problems={key: each | {"first_seen": 1} for key, each in Watch.objects.get().problems.items()})
    alerting.look(Snapshot())
    sentry_sdk.flush()
    stored = [*Job.objects.values_list("error", "progress"), *Log.objects.values(), *Cause.objects.values()]
    found = everything_shown(client) | {
        "stored": str(stored),
        "audit": str(list(Audit.objects.values())),
        "alerts": str(list(Alert.objects.values())),
        "raised": raised_errors(secret),
        "sentry": " ".join(Sentry.sent),
    }
    for batch in Batch.objects.all():
        found[f"batch {batch.id}"] = client.get(f"/queue/batches/{batch.id}/").text + cli("batch", batch.id).out
    return found


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS_IN)
@settings(max_examples=2, phases=[Phase.explicit, Phase.generate])
@given(secret=SECRETS)
@example(secret=f"{WORD}k")
def test_a_secret_comes_out_nowhere_whichever_way_it_went_in(project, client, django_user_model, way, secret):
    delete_all_rows()
    Sentry.sent.clear()
    client.force_login(django_user_model.objects.create_superuser("root"))
    WAYS_IN[way](secret)
    run_jobs()
    shown = ways_out(client, secret)
    assert {where: re.search(f"(?s).{{0,200}}{WORD}", said)[0] for where, said in shown.items() if WORD in said} == {}
    assert listed(client.get("/queue/jobs/", {"q": WORD})) == []
    if way != "step to result":
        assert MASKED in shown["stored"] and MASKED in shown["raised"]
        assert json.dumps(MASKED)[1:-1] in shown["sentry"] and "dead letter" in shown["alerts"]


@pytest.mark.slow
def test_real_workers_keep_what_a_job_was_given_out_of_pages_and_their_output(database, workers, admin_client):
    secret = f"{WORD}-wwwk"
    jobs = [WAYS_IN[way](secret) for way in ("step", "child's result", "to a child")]
    completing = WAYS_IN["step to result"](secret)
    worker = workers.start(tasks=[handlers.__name__])
    for job in jobs:
        reaches(job, "dead")
    assert (reaches(completing, "completed").result, reaches(completing, "completed").meta) == (secret, {})
    worker.stop()
    assert [where for where, said in everything_shown(admin_client).items() if WORD in said] == []
    assert WORD not in worker.output


def test_a_process_without_the_tasks_code_masks_its_positional_and_typed_secrets(sqlite, monkeypatch):
    jobs = [WAYS_IN[way](WORD * 2) for way in ("position", "typed")]
    monkeypatch.setattr(masking, "names_of", lambda name: masking.Names())
    assert [ShownJob(job).arguments for job in jobs] == [f'"ann", "{MASKED}"', f'"{MASKED}"']


def test_the_listed_secrets_are_no_part_of_a_jobs_meta_or_identity(sqlite):
    keyed = handlers.by_position.using(key="k")
    job = keyed.enqueue("ann", WORD)
    assert (job.meta, keyed.enqueue("ann", passphrase=WORD).id) == ({}, job.id)
    assert handlers.returns.enqueue(1).meta_json is None


def test_a_page_cannot_be_given_a_stored_job_and_the_shown_one_has_nothing_unmasked(sqlite, rf):
    job = handlers.by_position.enqueue("ann", WORD * 2)
    for context in ({"job": job}, {"rows": [(job, 1)]}, {"jobs": Job.objects.all()}):
        with pytest.raises(TypeError, match=r"as display\.shown has it"):
            rendering.render(rf.get("/"), "job.html", context)
    assert [name for name in ("args", "kwargs", "meta_json", "result_json") if hasattr(ShownJob(job), name)] == []


@pytest.mark.parametrize("path", ["/queue/jobs/", "/queue/dead/", "/queue/", "/admin/queueops/job/"])
def test_a_list_reads_no_large_payload(sqlite, admin_client, monkeypatch, path):
    WAYS_IN["large"](WORD * 2)
    run_jobs()
    read, from_db = [], Job.from_db

    def noting(cls, alias, names, values, **options):
        read.extend(len(value) for value in values if isinstance(value, str))
        return from_db(alias, names, values, **options)

    monkeypatch.setattr(Job, "from_db", classmethod(noting))
    page = admin_client.get(path).text
    assert max(read) < 20_000 and MASKED in page and WORD not in page


def test_a_search_of_a_large_payload_finds_its_values_and_not_its_secrets(sqlite, admin_client):
    job = queueops.enqueue(
        without_code("echo"), {"a": "x" * 20_000, "shop": 7, "token": f"{WORD}-wwwk", "z": "wwwk elsewhere"}
    )
    found = {sought: listed(admin_client.get("/queue/jobs/", {"q": sought})) for sought in ("shop=7", "wwwk", WORD)}
    assert found == {"shop=7": [job.id], "wwwk": [job.id], WORD: []}
