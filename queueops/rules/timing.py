"""When a recurring job is due: the options `cron`, `timezone`, `every` and `overlap`."""

from collections.abc import Mapping
from typing import Any

from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.cron import Cron


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The timing options among ``given``, in their stored form. It is empty if there is no schedule."""
    found = {}
    if "cron" in given:
        found["cron"] = options.name("cron", given["cron"], 255)
    if "timezone" in given:
        found["timezone"] = options.name("timezone", str(given["timezone"]), 64)
    if "timezone" in found and "cron" not in found:
        raise InvalidJob("timezone says how to read cron, but there is no cron.")
    if "cron" in found:
        Cron(found["cron"], found.get("timezone", "UTC")).check()
    return found
