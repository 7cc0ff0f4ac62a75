import json
from collections import defaultdict
from typing import Any

from django.db import migrations, models

from queueops.migrations._online import AddColumn

_UNFINISHED = ("scheduled", "ready", "blocked", "running", "dead", "quarantined")
_JOBS_AT_ONCE = 500


def find_nested_steps(apps: Any, schema_editor: Any) -> None:
    """A step that ran within the time of a side effect was inside its function, and no replay will reach it."""
    steps = apps.get_model("queueops", "Step").objects.using(schema_editor.connection.alias)
    side_effects = steps.filter(kind=None, finished_at__isnull=False, job__state__in=_UNFINISHED)
    job_ids = list(side_effects.order_by().values_list("job_id", flat=True).distinct())
    for start in range(0, len(job_ids), _JOBS_AT_ONCE):
        finished = steps.filter(job_id__in=job_ids[start : start + _JOBS_AT_ONCE], finished_at__isnull=False)
        around: dict[Any, list[Any]] = defaultdict(list)  # by attempt, the side effects that may still be under way
        for step in finished.defer("result_json").order_by("id"):
            outer = around[step.job_id, step.token]
            while outer and outer[-1].finished_at <= step.finished_at:
                outer.pop()
            if outer:
                steps.filter(id=step.id).update(call_json=json.dumps({"inside": outer[-1].name}))
            if step.kind is None:
                outer.append(step)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0019_lasting_keys")]

    operations = [
        AddColumn(
            model_name="step",
            name="call_json",
            field=models.TextField(
                help_text="Where its handler called it, and for which child. NULL: nothing special.", null=True
            ),
        ),
        migrations.RunPython(find_nested_steps, migrations.RunPython.noop, hints={"model_name": "step"}),
    ]
