"""Steps that 0.2.0 stored do not say which step they were inside, so a migration works that out."""

from importlib import import_module
from types import SimpleNamespace

from django.apps import apps
from django.db import connection

from queueops.models import Step
from queueops.rules.step_calls import StepCall
from tests.support.shop.tasks import echo


def test_a_step_that_ran_within_a_side_effect_is_marked_as_inside_it(database):
    job = echo.enqueue()
    spans = {"outer": (10, 60), "middle": (20, 40), "inner": (25, 30), "second": (45, 50), "after": (70, 80)}
    for name, (started, finished) in spans.items():
        Step.objects.create(job=job, name=name, token=1, worker="w", started_at=started, finished_at=finished)

    migration = import_module("queueops.migrations.0020_step_calls")
    migration.find_nested_steps(apps, SimpleNamespace(connection=connection))

    inside = {step.name: StepCall.decoded(step.call_json).inside for step in Step.objects.all()}
    assert inside == {"outer": None, "middle": "outer", "inner": "middle", "second": "outer", "after": None}
