"""A job runs in the language and the time zone that were active where it was enqueued."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone, translation
from django.utils.translation.trans_real import language_code_re

from queueops.context import Context
from queueops.declare import Task

logger = logging.getLogger("queueops.middleware")


class Locale:
    """Runs a job in the language and the time zone that were active where it was enqueued."""

    incidental = ("language", "timezone")

    def on_enqueue(self, task: Task[..., Any], meta: dict[str, Any]) -> None:
        meta.setdefault("language", translation.get_language())  # None: translation is turned off
        meta.setdefault("timezone", _name_of(timezone.get_current_timezone()))

    @contextmanager
    def around(self, task: Task[..., Any], context: Context) -> Iterator[None]:
        with ExitStack() as stack:
            for name, override in (("language", _in_language), ("timezone", _in_zone)):
                if name in context.meta:
                    try:
                        stack.enter_context(override(context.meta[name]))
                    except (ValueError, TypeError, LookupError, OSError):
                        logger.warning(
                            "The job's %s, %.100r, is unknown here. It has the default.", name, context.meta[name]
                        )
            yield


def _name_of(zone: tzinfo) -> str:
    """Such as "Asia/Tokyo" or, for a zone that has no name, "+0530"."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or datetime.now(zone).strftime("%z")


def _in_zone(name: Any) -> timezone.override:
    is_offset = isinstance(name, str) and name.startswith(("+", "-"))
    return timezone.override(datetime.strptime(name, "%z").tzinfo if is_offset else ZoneInfo(name))


def _in_language(code: Any) -> translation.override:
    if code is not None and not language_code_re.fullmatch(code.replace("_", "-") if isinstance(code, str) else code):
        raise ValueError(code)
    return translation.override(code)
