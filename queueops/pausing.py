"""Which queue, task, tenant or breaker a call of ``pause`` or ``resume`` means."""

from collections.abc import Iterator

from queueops import registry
from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.queries import queues
from queueops.registry import extensions
from queueops.rules import options
from queueops.rules.pauses import Scope, Target
from queueops.store import db, declarations
from queueops.store.operator import job_pauses


def target_of(queue: object, task: object, tenant: object) -> Target | None:
    """None for a queue. Raises ``InvalidJob`` unless exactly one of the three is given."""
    if [queue, task, tenant].count(None) != 2:
        raise InvalidJob("Give exactly one of a queue, a task and a tenant.")
    if task is not None:
        return Target.of_task(_name_of(task))
    return None if tenant is None else Target.of_tenant(tenant)


def refuse_more_than_a_job(**others: object) -> None:
    if given := [name for name, value in others.items() if value is not None]:
        raise InvalidJob(f"The pause of one job takes no {given[0]}. It holds that job alone, until it is resumed.")


def _name_of(task: object) -> object:
    return extensions.name_of(task) or getattr(task, "module_path", None) or getattr(task, "name", task)


def is_only_a_task(queue: object) -> bool:
    """Whether what was given as a queue is a task. A pause of such a queue would hold nothing."""
    name = options.name("The queue", _name_of(queue), 255)
    queue_of = {task.name: task.queue_name for task in registry.available_tasks()}
    named_queues = set(queue_of.values())
    for each in declarations.of_live_workers():
        named_queues.update(each.worker.queues)
        for task_name, declared in each.tasks.items():
            queue_of[task_name] = declared.get("queue_name", "default")
            named_queues.add(queue_of[task_name])
    if name in named_queues:
        return False
    in_use = queues.names_in_use()
    return name not in in_use.queues and (name in queue_of or name in in_use.tasks)


def refuse_a_short_name(target: Target) -> None:
    """A task is named with its module. A pause under its function's name alone would hold nothing."""
    if target.scope != Scope.TASK or is_known_task(target.name):
        return
    names = {*(task.name for task in registry.available_tasks()), *queues.names_in_use().tasks}
    if meant := sorted(name for name in names if name.endswith(f".{target.name}")):
        raise InvalidJob(f"No task is named {target.name}. Did you mean {' or '.join(meant[:3])}?")


def is_known_task(name: str) -> bool:
    declared = any(name in each.tasks for each in declarations.of_live_workers())
    return bool(registry.find_available(name)) or declared or name in queues.names_in_use().tasks


def doubt_about(target: Target) -> str:
    """A pause under a misspelt name holds nothing, while its operator believes that it does."""
    if target.scope == Scope.TASK and not is_known_task(target.name):
        return f"No job, code or worker has a task named {target.name}. Is it misspelt?"
    if target.scope == Scope.TENANT and not db.rows(Job).filter(tenant=target.name).exists():
        return f"No job has the tenant “{target.name}”. Is it misspelt?"
    return ""


def ended_by_resume(target: Target) -> list[Target]:
    """For a task, that is its breaker too. The name may also be a shared breaker's own."""
    if target.scope != Scope.TASK:
        return [target]
    return [target, *(Target(Scope.BREAKER, name) for name in sorted(set(_breakers_of(target.name))))]


def _breakers_of(task_name: str) -> Iterator[str]:
    yield task_name
    task = registry.find_available(task_name)
    if task and task.flow_keys.breaker:
        yield task.flow_keys.breaker
    yield from (breaker.name for breaker in job_pauses.open_breakers() if task_name in breaker.tasks)
