from django.apps import AppConfig
from django.db import connections

from queueops import conf
from queueops.rules.sqlite_options import with_safe_defaults


class QueueopsConfig(AppConfig):
    name = "queueops"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # These import the models, which cannot be done while apps are loading.
        from queueops import checks, masking  # noqa: F401
        from queueops.declare import secrets
        from queueops.store import db

        masking.names_of = secrets.names_of
        conf.hide_alert_urls()
        _give_sqlite_safe_options(db.alias())


def _give_sqlite_safe_options(alias: str) -> None:
    if alias not in connections or connections[alias].vendor != "sqlite":
        return
    connection = connections[alias]
    # Every thread's connection shares this dict.
    connection.settings_dict["OPTIONS"] = with_safe_defaults(connection.settings_dict["OPTIONS"])
    if not connection.in_atomic_block:
        connection.close()  # Another app may have connected already, with the old options.
