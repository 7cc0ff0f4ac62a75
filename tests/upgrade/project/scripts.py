"""What the app's own processes do: python -m tests.upgrade.project.scripts FUNCTION '[JSON arguments]'"""

import json
import sys
from datetime import timedelta

import django

django.setup()

import queueops  # noqa: E402
from tests.upgrade.project import tasks  # noqa: E402


def enqueue(*jobs):
    """Each is [task, kwargs, options]."""
    return [queueops.enqueue(task, kwargs, **options).id for task, kwargs, options in jobs]


def jobs_of_every_kind(value):
    """A worker has to be running. Returns the ids by name."""
    queueops.pause("mail", actor="ana", reason="provider outage", until=timedelta(days=1))
    jobs = {
        "completed": tasks.echo.using(key="order:Zoë ", priority=7).enqueue(value),
        "atomic": tasks.add_group.enqueue("staff"),
        "dead": tasks.restock.using(max_attempts=1).enqueue(),
        "retrying": tasks.restock.enqueue(),
        "refused": tasks.refuse.enqueue(),
        "cancelled": tasks.echo.using(run_after=86400).enqueue(),
        "future": tasks.echo.using(run_after=86400).enqueue(value),
        "paused": tasks.echo.using(queue_name="mail").enqueue(value),
        "unknown to its enqueuer": queueops.enqueue("elsewhere", queue_name="unserved"),
        "between steps": tasks.pay.enqueue(wait="between", gate="held"),
        "inside a step": tasks.pay.enqueue(wait="inside", gate="held"),
        "holding a limit": tasks.sync.enqueue(customer=1, gate="held"),
        "blocked": tasks.sync.enqueue(customer=1),
        "framework completed": tasks.divide.enqueue(1, 4),
        "framework dead": tasks.divide.enqueue(1, 0),
        "framework paused": tasks.divide.using(queue_name="mail").enqueue(3, 4),
    }
    queueops.cancel(jobs["cancelled"].id, actor="ana", note="duplicate order")
    return {name: int(job.id) for name, job in jobs.items()}


def work_under_way():
    from tests.upgrade.project import workflows

    return workflows.work_under_way()


def pause_schedules():
    from queueops.store import schedules

    queueops.schedule("on hold", tasks.echo.prepare(), every=86400)
    schedules.pause("on hold", stored=True, actor="ana", reason="audit")
    schedules.pause("yearly", stored=False, actor="ana", reason="audit")


def framework_results(*ids):
    results = [tasks.divide.get_result(str(job_id)) for job_id in ids]
    return [
        [error.exception_class_path for error in result.errors] if result.errors else result.return_value
        for result in results
    ]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
