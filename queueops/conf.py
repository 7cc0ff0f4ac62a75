"""``settings.QUEUEOPS``, checked and with its defaults."""

import difflib
import functools
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed

from queueops.exceptions import InvalidJob
from queueops.rules import channels, mail, options, routes
from queueops.rules.routes import Routes


@dataclass(frozen=True)
class Config:
    """Each field is the key of the same name in capitals. Durations are seconds."""

    lease: float = 30
    heartbeat: float = 5
    shutdown_grace: float = 20
    max_attempts: int = 10
    backoff_base: float = 5
    backoff_max: float = 3600
    timeout: float | None = 3600
    unknown_task_grace: float = 600
    max_wait: float | None = 300
    keep_completed: float | None = 7 * 86400
    keep_keys: float | None = None
    keep_connections: float = 1
    mask: tuple[str, ...] = ()  # beside the words of rules.secret_names
    access: str | None = None  # a dotted path
    metrics_token: str | None = None
    alerts: tuple[channels.Channel, ...] = ()
    dashboard_url: str | None = None  # It ends in a slash.
    imports: tuple[str, ...] = ()
    exclude_apps: tuple[str, ...] = ()
    middleware: tuple[str, ...] = ()
    routes: Routes = ()
    mail_backend: str | None = None  # a dotted path or, with MAILERS, an alias


def _positive(what: str, value: object) -> float:
    return options.duration(what, value, positive=True)


def _words(what: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise InvalidJob(f"{what} must be a list of strings, not {value!r}.")
    return tuple(options.name(f"Each item of {what}", word, 255) for word in value)


def _dotted_names(what: str, value: object) -> tuple[str, ...]:
    names = _words(what, value)
    for name in names:
        if name.endswith(".py") or "/" in name or not all(name.split(".")):
            raise InvalidJob(f"{what} takes dotted names, such as 'shop.jobs' for shop/jobs.py, not {name!r}.")
    return names


def _class_paths(what: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):  # A set has no order.
        raise InvalidJob(f"{what} must be a list of dotted paths, such as ['shop.queue.Tenant'], not {value!r}.")
    return _words(what, value)


def _function_path(what: str, value: object) -> str:
    if not (isinstance(value, str) and value):
        raise InvalidJob(f"{what} must be the dotted path of a function, such as 'shop.queue.access', not {value!r}.")
    return value


def _mail_backend(what: str, value: object) -> str:
    if not (isinstance(value, str) and value):
        raise InvalidJob(f"{what} must be a mail backend's dotted path or, with MAILERS, an alias, not {value!r}.")
    return value


def _secret(what: str, value: object) -> str | None:
    if not isinstance(value, str):
        raise InvalidJob(f"{what} must be a string, not of type {type(value).__name__}.")
    return value or None


def _address(what: str, value: object) -> str | None:
    if value == "":
        return None
    # Every alert repeats it, so it may hold no password.
    if not (isinstance(value, str) and re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", value)):
        raise InvalidJob(f"{what} must be the overview's address, such as 'https://shop.example.com/queue/'.")
    return value.rstrip("/") + "/"


_READERS: dict[str, Callable[[str, object], Any]] = {
    "LEASE": _positive,
    "HEARTBEAT": _positive,
    "SHUTDOWN_GRACE": options.duration,
    "MAX_ATTEMPTS": options.whole,
    "BACKOFF_BASE": options.duration,
    "BACKOFF_MAX": options.duration,
    "TIMEOUT": _positive,
    "UNKNOWN_TASK_GRACE": options.duration,
    "MAX_WAIT": _positive,
    "KEEP_COMPLETED": options.duration,
    "KEEP_KEYS": options.duration,
    "KEEP_CONNECTIONS": options.duration,
    "MASK": _words,
    "ACCESS": _function_path,
    "METRICS_TOKEN": _secret,
    "ALERTS": channels.from_urls,
    "DASHBOARD_URL": _address,
    "IMPORTS": _dotted_names,
    "EXCLUDE_APPS": _dotted_names,
    "MIDDLEWARE": _class_paths,
    "ROUTES": routes.checked,
    "MAIL_BACKEND": _mail_backend,
}
_MAY_BE_NONE = (
    "MAIL_BACKEND",
    "TIMEOUT",
    "MAX_WAIT",
    "KEEP_COMPLETED",
    "KEEP_KEYS",
    "ACCESS",
    "METRICS_TOKEN",
    "DASHBOARD_URL",
)


def parse(given: object) -> tuple[Config, list[str]]:
    """The configuration, and a sentence for each thing that is wrong with it."""
    if not isinstance(given, Mapping):
        return Config(), [f"QUEUEOPS must be a dict, not {given!r}."]
    values: dict[str, Any] = {}
    problems = []
    for key, value in given.items():
        if key not in _READERS:
            close = difflib.get_close_matches(str(key).upper(), _READERS, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(_READERS)}."
            problems.append(f"QUEUEOPS has the unknown key {key!r}; {hint}")
        elif value is None and key in _MAY_BE_NONE:
            values[key.lower()] = None
        else:
            try:
                values[key.lower()] = _READERS[key](f"QUEUEOPS[{key!r}]", value)
            except InvalidJob as error:
                problems.append(str(error))
    # Whoever sets only a short lease expects it to be renewed in time.
    values.setdefault("heartbeat", min(Config.heartbeat, values.get("lease", Config.lease) / 3))
    parsed = Config(**values)
    if parsed.heartbeat >= parsed.lease:
        problems.append(
            f"QUEUEOPS['HEARTBEAT'] ({parsed.heartbeat:g} s) must be shorter than QUEUEOPS['LEASE'] "
            f"({parsed.lease:g} s), or leases expire before they are renewed."
        )
    return parsed, problems


@functools.cache
def config() -> Config:
    parsed, problems = parse(getattr(settings, "QUEUEOPS", {}))
    if problems:
        raise ImproperlyConfigured(" ".join(problems))
    return parsed


def our_backends() -> dict[str, Any]:
    """The entries of ``TASKS`` that use queueops, by alias."""
    given = getattr(settings, "TASKS", None)
    entries = given.items() if isinstance(given, dict) else ()
    return {alias: entry for alias, entry in entries if entry.get("BACKEND") == "queueops.backend.Backend"}


def mailers() -> Mapping[str, Any] | None:
    """``MAILERS``, if the project has that setting and its Django reads it."""
    return getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None


def names_our_mail_backend() -> bool:
    entries = mailers()
    if entries is not None:
        return any(entry.get("BACKEND") == mail.BACKEND for entry in entries.values())
    with warnings.catch_warnings(action="ignore"):  # Django 6.1 warns whoever reads this setting.
        return settings.EMAIL_BACKEND == mail.BACKEND


class _HiddenUrl(str):
    def __repr__(self) -> str:
        return "'********************'"


def hide_alert_urls() -> None:
    """Django's debug page and error mails print the ``repr`` of every setting whose name does not look secret."""
    given = getattr(settings, "QUEUEOPS", None)
    if isinstance(given, Mapping) and isinstance(urls := given.get("ALERTS"), list | tuple):
        hidden = [_HiddenUrl(url) if isinstance(url, str) else url for url in urls]
        settings.QUEUEOPS = {**given, "ALERTS": tuple(hidden) if isinstance(urls, tuple) else hidden}


def _on_setting_changed(setting: str, enter: bool, **_: Any) -> None:
    config.cache_clear()
    if setting == "QUEUEOPS" and enter:
        hide_alert_urls()


setting_changed.connect(_on_setting_changed)
