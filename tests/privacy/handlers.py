"""Each way in which a job comes by a secret. Whatever has one then prints it everywhere."""

import logging

import pydantic

import queueops
from queueops.models import Job
from tests.integrations.library import task as django_task


def spill(secret, context=None):
    logging.getLogger("shop").error("trying %s", secret)
    if context:
        context.progress(1, 2, f"with {secret}")
        context.checkpoint(f"look up {secret}", lambda: {"found": secret})
        keyed = raises.using(key=f"for {secret}")
        context.once("hand on", lambda: [keyed.enqueue(pw=secret).id, returns.enqueue([secret]).id])
    raise queueops.GiveUp(f"refused {secret!r}")


@queueops.task
def raises(pw):
    spill(pw)


@queueops.task
def returns(value):
    return value


@queueops.task
def issues(backwards):
    return {"access_token": backwards[::-1]}


@queueops.task(takes_context=True)
def by_position(context, user, passphrase):
    spill(passphrase, context)


@queueops.task(takes_context=True)
async def by_keyword(context, **options):
    spill(options["login"]["private_key"])


@queueops.task(takes_context=True)
def in_a_url(context, address):
    spill(address.partition("ann:")[2].rpartition("@")[0], context)


@queueops.task(takes_context=True, typed=True)
def typed(context, word: pydantic.SecretStr):
    spill(word.get_secret_value(), context)


@queueops.task(takes_context=True)
def in_meta(context):
    spill(context.meta["session"], context)


@queueops.task(takes_context=True)
def sent(context):
    secret = context.receive("login")["card_number"]
    context.checkpoint(f"before {secret}", list)
    context.receive(f"approval of {secret}")
    spill(secret, context)


@queueops.task(takes_context=True)
def from_a_step(context, backwards):
    spill(context.once("log in", lambda: {"token": backwards[::-1]})["token"], context)


@queueops.task(takes_context=True)
def as_its_result(context, backwards):
    return context.checkpoint("log in", lambda: {"token": backwards[::-1]})["token"]


@queueops.task(takes_context=True)
def from_a_child(context, backwards):
    spill(context.run("log in", issues.prepare(backwards))["access_token"], context)


@queueops.task(takes_context=True)
def from_a_batch(context, backwards):
    spill(context.gather("log in", [issues.prepare(backwards)]).results()[0]["access_token"], context)


@queueops.task(takes_context=True)
def to_a_child(context, password):
    context.run("log in", raises.prepare(pw=password))


@queueops.task
def large(padding, api_key):
    spill(api_key)


@django_task
def of_django(user, password):
    spill(password)


@django_task(takes_context=True)
def of_django_with_context(context, password, user):
    spill(password)


@queueops.task
def reads_the_failed_job(job_id):
    spill(Job.objects.get(id=job_id).kwargs["api_key"])


@queueops.task(on_failure=reads_the_failed_job)
def hooked(api_key):
    spill(api_key)


@queueops.task(takes_context=True)
def from_members(context, backwards):
    spill(context.gather("log in", [issues.prepare(backwards)]).jobs.get().result["access_token"], context)


@queueops.task(takes_context=True)
def sent_by_name(context, name):
    spill(context.receive(name), context)


@queueops.task
def sends(job_id, password):
    queueops.send(job_id, "word", password)
    queueops.batch([], name=f"for {password}")
