from importlib.util import find_spec
from typing import Any

from django.apps import AppConfig
from django.core.management import CommandError
from django.db import connections
from django.db.models.signals import pre_migrate

from queueops import conf
from queueops.rules.sqlite_options import with_safe_defaults

if find_spec("celery"):  # At import, because another app may send a task while it gets ready.
    from queueops import celery

    celery.install()


class QueueopsConfig(AppConfig):
    name = "queueops"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # These import the models, which cannot be done while apps are loading.
        from queueops import checks, masking, results  # noqa: F401
        from queueops.declare import secrets
        from queueops.models import services
        from queueops.store import db
        from queueops.store.batches import batch_actions
        from queueops.store.jobs import erasure

        # The lower layers are handed what they need of the higher ones.
        services.results = results
        services.erasure = erasure
        services.batch_actions = batch_actions
        masking.names_of = secrets.names_of
        conf.hide_alert_urls()
        _give_sqlite_safe_options(db.alias())
        pre_migrate.connect(_refuse_to_migrate_under_workers, sender=self)


def _refuse_to_migrate_under_workers(using: str, plan: Any = None, **_: Any) -> None:
    """Here and not in the migration, whose transaction would keep a live worker's heartbeat out of SQLite."""
    from queueops import identity
    from queueops.store import db, schema

    needs_a_stop = any(getattr(migration, "needs_stopped_workers", False) for migration, _ in plan or ())
    in_the_way = schema.workers_in_the_way(identity.judge) if needs_a_stop and using == db.alias() else []
    if in_the_way:
        raise CommandError(
            "This upgrade of queueops changes tables that its workers use. Nothing has been migrated. Stop every "
            "worker, run migrate again, and then start the new workers. A worker that was killed on another machine "
            "counts as stopped once its heartbeat has expired.\n" + "\n".join(in_the_way)
        )


def _give_sqlite_safe_options(alias: str) -> None:
    if alias not in connections or connections[alias].vendor != "sqlite":
        return
    connection = connections[alias]
    # Every thread's connection shares this dict.
    connection.settings_dict["OPTIONS"] = with_safe_defaults(connection.settings_dict["OPTIONS"])
    if not connection.in_atomic_block:
        connection.close()  # Another app may have connected already, with the old options.
