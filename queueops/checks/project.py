"""Checks of the project's settings."""

from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from queueops import conf, delivery
from queueops.display import permissions
from queueops.registry import middleware

Messages = list[checks.CheckMessage]


@checks.register("queueops")
def check_settings(**kwargs: Any) -> Messages:
    parsed, problems = conf.parse(getattr(settings, "QUEUEOPS", {}))
    if not problems:
        for load in (middleware.installed, permissions.access):
            try:
                load()
            except ImproperlyConfigured as error:
                problems.append(str(error))
    problems += delivery.faults(parsed.alerts)
    found: Messages = [checks.Error(problem, id="queueops.E001") for problem in problems]
    if not apps.is_installed("django_htmx"):
        hint = "Add it to INSTALLED_APPS. Its middleware is not needed."
        found.append(checks.Error("The dashboard needs the app 'django_htmx'.", hint, id="queueops.E002"))
    return found


@checks.register("queueops")
def check_mail(**kwargs: Any) -> Messages:
    _, problems = conf.parse(getattr(settings, "QUEUEOPS", {}))
    if problems or not conf.names_our_mail_backend():
        return []
    from queueops.mail import senders  # Other projects need not pay for this import.

    try:
        senders.sender_class()
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="queueops.E006")]
    return []


@checks.register("queueops")
def check_backends(**kwargs: Any) -> Messages:
    """Django 5.2 ignores ``TASKS``, and the backport checks it only if it is an installed app."""
    if not (ours := conf.our_backends()):
        return []
    try:
        from queueops.backend import Backend
    except ImportError as error:
        return [checks.Error(str(error), id="queueops.E005")]
    if find_spec("django.tasks") or apps.is_installed("django_tasks"):
        return []
    return [message for alias, entry in ours.items() for message in Backend(alias, entry).check()]
