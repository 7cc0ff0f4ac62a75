"""An app that is written for the backport, on whatever Django."""

from django_tasks import task


@task(takes_context=True)
def whose(context, fail=False):
    if fail:
        raise KeyError
    return type(context).__module__


def undeclared():
    pass
