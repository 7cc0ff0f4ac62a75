"""An app like Wagtail: it indexes a row in a `django.tasks` task, and does not expect the row to have gone."""

from tests.integrations.library import task
from tests.support.shop.models import Entry


@task
def index(pk):
    Entry.objects.get(pk=pk)


@task
def divide(by):
    return 1 / by


@task(priority=7)
def report(job_id):
    return job_id
