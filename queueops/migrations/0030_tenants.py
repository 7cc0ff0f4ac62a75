from typing import Any

from django.db import migrations, models, transaction

import queueops.fields
from queueops.migrations._online import AddPartialIndex
from queueops.migrations._resumable import UnlessDone
from queueops.rules.tenants import in_meta

_JOBS_AT_ONCE = 5000
_IN_ORDER = ["queue", "-priority", "tenant", "run_after", "id"]


def fill_in_tenants(apps: Any, schema_editor: Any) -> None:
    """Finished jobs get theirs too, so that deleting a tenant's jobs misses none."""
    connection = schema_editor.connection
    jobs = apps.get_model("queueops", "Job").objects.using(connection.alias)
    unfilled = jobs.filter(tenant="", meta_json__contains='"tenant"').order_by("id").values_list("id", "meta_json")
    last_id = 0
    while rows := list(unfilled.filter(id__gt=last_id)[:_JOBS_AT_ONCE]):
        tenants = [(in_meta(meta), job_id) for job_id, meta in rows]
        with transaction.atomic(connection.alias), connection.cursor() as cursor:
            cursor.executemany("UPDATE queueops_job SET tenant = %s WHERE id = %s", tenants)
        last_id, _ = rows[-1]


class Migration(migrations.Migration):
    needs_stopped_workers = True

    dependencies = [("queueops", "0029_pauses")]

    operations = [
        UnlessDone(migrations.RemoveIndex("job", "queueops_ready")),
        UnlessDone(migrations.RemoveIndex("job", "queueops_due")),
        UnlessDone(
            migrations.AddField(
                "job",
                "tenant",
                queueops.fields.TenantField(
                    db_default="", help_text="The tenant in its meta, as text. Empty: it has none.", max_length=255
                ),
            )
        ),
        migrations.RunPython(fill_in_tenants, migrations.RunPython.noop, hints={"model_name": "job"}),
        UnlessDone(
            migrations.AddIndex(
                "job",
                queueops.fields.PartialIndex(name="queueops_ready", fields=_IN_ORDER, only=models.Q(state="ready")),
            )
        ),
        UnlessDone(
            AddPartialIndex(
                "job",
                queueops.fields.PartialIndex(name="queueops_due", fields=_IN_ORDER, only=models.Q(state="scheduled")),
            )
        ),
        UnlessDone(
            migrations.AddIndex(
                "job",
                queueops.fields.PartialIndex(
                    name="queueops_tenant", fields=["tenant", "state", "changed_at", "id"], only=models.Q(tenant__gt="")
                ),
            )
        ),
    ]
