"""The environment variables that configure the standalone site, read and checked."""

import json
import os
import secrets
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import dj_database_url
from django.core.exceptions import ImproperlyConfigured

from queueops.rules.sqlite_options import wal_is_safe
from queueops.site import mysql_options

SQLITE = "queueops.site.sqlite"
URL_FORMS = "postgres://USER:PASSWORD@HOST:PORT/NAME, mysql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE"
PORTS = {"http": 80, "https": 443}
# For each scheme: the module that Django needs, and the extra that installs it.
DRIVERS = {
    "postgres": ("psycopg", "postgres"),
    "postgresql": ("psycopg", "postgres"),
    "mysql": ("MySQLdb", "mysql"),
    "mariadb": ("MySQLdb", "mysql"),
}


def home() -> Path:
    return Path(os.environ.get("QUEUEOPS_HOME") or ".queueops").expanduser().absolute()


def is_demo() -> bool:
    return os.environ.get("QUEUEOPS_DEMO") == "1"


def database() -> dict[str, Any]:
    url = os.environ.get("QUEUEOPS_DATABASE_URL", "").strip()
    if is_demo():
        return _sqlite(home() / "demo.sqlite3")
    if not url:
        return _sqlite(home() / "queue.sqlite3")
    # No message below repeats the URL, since it may hold a password.
    scheme, separator, rest = url.partition("://")
    if not separator or scheme not in {"sqlite", *DRIVERS}:
        raise ImproperlyConfigured(f"QUEUEOPS_DATABASE_URL must look like {URL_FORMS}.")
    if scheme != "sqlite":
        return _server(scheme, rest)
    if not rest.startswith("/") or rest in {"/", "/:memory:"} or "?" in rest:
        raise ImproperlyConfigured(
            "QUEUEOPS_DATABASE_URL must name an SQLite file, with no options: sqlite:///relative/path or "
            "sqlite:////absolute/path. Workers cannot share an in-memory database."
        )
    return _sqlite(Path(unquote(rest[1:])).expanduser().absolute())


def _sqlite(path: Path) -> dict[str, Any]:
    # The app adds its safe options, as it does in any project.
    options: dict[str, Any] = {"timeout": 30}
    if wal_is_safe():
        options["init_command"] = "PRAGMA journal_mode = WAL"
    return {"ENGINE": SQLITE, "NAME": str(path), "OPTIONS": options, "CONN_MAX_AGE": 600}


def _server(scheme: str, rest: str) -> dict[str, Any]:
    driver, extra = DRIVERS[scheme]
    try:
        config = dict(dj_database_url.parse(f"{extra}://{rest}", conn_max_age=600, conn_health_checks=True))
    except ValueError:
        raise ImproperlyConfigured(
            f"QUEUEOPS_DATABASE_URL cannot be parsed. It must look like {URL_FORMS}, "
            "with a numeric port, and characters such as / # ? in the password percent-encoded."
        ) from None
    if not config["NAME"]:
        raise ImproperlyConfigured(f"QUEUEOPS_DATABASE_URL names no database. It must look like {URL_FORMS}.")
    if find_spec(driver) is None:
        raise ImproperlyConfigured(
            f"QUEUEOPS_DATABASE_URL needs the {driver} driver. Install it with: pip install 'queueops[{extra}]'"
        )
    options: Any = config.get("OPTIONS", {})
    if extra == "mysql":
        options = mysql_options.for_driver(options)
    if options.get("pool"):
        config["CONN_MAX_AGE"] = 0  # Django refuses a pool of persistent connections.
    return config | {"OPTIONS": {"connect_timeout": 10, **options}}


def task_modules() -> list[str]:
    if is_demo():
        return ["queueops.site.demo.shop"]
    return [name.strip() for name in os.environ.get("QUEUEOPS_TASKS", "").split(",") if name.strip()]


def queue_settings() -> dict[str, Any]:
    """What a Django project would put in `settings.QUEUEOPS`."""
    try:
        values = json.loads(os.environ.get("QUEUEOPS_SETTINGS") or "{}")
    except ValueError:
        values = None
    if not isinstance(values, dict):
        raise ImproperlyConfigured('QUEUEOPS_SETTINGS must be a JSON object, such as {"LEASE": 60}.')
    if urls := os.environ.get("QUEUEOPS_ALERTS", "").split():  # not at commas, which some of these URLs hold
        values["ALERTS"] = urls
    if is_demo():  # Its jobs fail on purpose, and must call nobody.
        values.pop("ALERTS", None)
    if url := public_url():
        values.setdefault("DASHBOARD_URL", url.geturl())
    return values


def public_url() -> SplitResult | None:
    """The address that browsers use, when a proxy or a DNS name stands in front of the site.

    It is spelled as they spell it in an Origin header: in lower-case ASCII, and without the scheme's own port.
    """
    value = os.environ.get("QUEUEOPS_URL", "").strip()
    if not value:
        return None
    try:
        url = urlsplit(value)
        host, port = (url.hostname or "").encode("idna").decode(), url.port
    except ValueError:
        url, host, port = urlsplit(""), "", None
    if url.scheme not in PORTS or not host or url.path.strip("/"):
        raise ImproperlyConfigured(f"QUEUEOPS_URL must look like https://jobs.example.com, not {value!r}.")
    host = bracketed(host)
    return SplitResult(url.scheme, host if port in (None, PORTS[url.scheme]) else f"{host}:{port}", url.path, "", "")


def bracketed(host: str) -> str:
    """A host as it stands in a URL, where an IPv6 address needs brackets."""
    return f"[{host}]" if ":" in host else host


def time_zone() -> str:
    name = os.environ.get("QUEUEOPS_TIME_ZONE") or "UTC"
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ImproperlyConfigured(f"QUEUEOPS_TIME_ZONE must be a name such as Europe/Paris, not {name!r}.") from None
    return name


@cache
def secret_key() -> str:
    """The key that signs logins, created on first use."""
    if given := os.environ.get("QUEUEOPS_SECRET_KEY"):
        return given
    path = home() / "secret_key"
    try:
        if not path.exists():
            _create_key(path)
        key = path.read_text().strip()
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot use the secret key {path}: {error.strerror}.") from error
    if not key:
        raise ImproperlyConfigured(f"{path} is empty. Delete it to get a new key; everyone must then log in again.")
    return key


def _create_key(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file has mode 0600. Linking it shows the key whole or not at all, and the first writer wins.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(50))
        draft.flush()
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return
