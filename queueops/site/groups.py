"""The groups that the standalone site comes with."""

from typing import Any

from django.apps import AppConfig
from django.apps import apps as installed
from django.apps.registry import Apps
from django.db import transaction

GROUPS = {"Viewers": ["view_job"], "Operators": ["view_job", "operate_job", "add_job"]}


def create_groups(sender: AppConfig, using: str, apps: Apps = installed, **signal: Any) -> None:
    """After every ``migrate``. A group that exists is left as its owner has made it."""
    if sender.label != "queueops":
        return
    try:
        groups, permissions = (apps.get_model("auth", name).objects.using(using) for name in ("Group", "Permission"))
    except LookupError:  # Only some apps have been migrated.
        return
    for name, codenames in GROUPS.items():
        granted = list(permissions.filter(content_type__app_label="queueops", codename__in=codenames))
        if len(granted) == len(codenames):
            with transaction.atomic(using):
                group, is_new = groups.get_or_create(name=name)
                if is_new:
                    group.permissions.set(granted)
