"""Hand-written SQL for the paths that every job takes. ``base`` is portable; each database overrides what differs."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

from queueops.store.vendors.base import Vendor
from queueops.store.vendors.mysql import MySQL
from queueops.store.vendors.postgresql import PostgreSQL
from queueops.store.vendors.sqlite import SQLite

VENDORS: dict[str, type[Vendor]] = {"mysql": MySQL, "postgresql": PostgreSQL, "sqlite": SQLite}


def vendor_of(connection: Any) -> Vendor:
    if connection.vendor not in VENDORS:
        raise ImproperlyConfigured(
            f"queueops runs on SQLite, PostgreSQL, MySQL and MariaDB, but {connection.alias!r} is {connection.vendor}."
        )
    return VENDORS[connection.vendor](connection)
