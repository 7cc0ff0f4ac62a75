import subprocess
import sys

import pytest

import queueops


def plain(order_id):
    pass


async def asynchronous():
    pass


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (plain, {"max_attempts": 0}, "max_attempts"),
        (plain, {"timeout": 0}, "timeout"),
        (plain, {"backoff_base": float("nan")}, "backoff_base"),
        (plain, {"on_crash": "ignore"}, "'retry' or 'quarantine'"),
        (plain, {"max_running_by": str}, "needs max_running"),
        (plain, {"timezone": "UTC"}, "no cron"),
        (plain, {"cron": "@daily"}, "without arguments"),
        (plain, {"name": "taken"}, "taken by"),
        (asynchronous, {"cron": "every day"}, "every day"),
        (asynchronous, {"atomic": True}, "plain def"),
        (generator, {}, "generator"),
    ],
)
def test_a_bad_declaration_fails_at_once_and_says_why(function, options, message, monkeypatch):
    monkeypatch.setattr("queueops.registry._tasks", {})
    queueops.task(name="taken")(asynchronous)
    with pytest.raises(queueops.InvalidJob, match=message):
        queueops.task(**options)(function)


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="no option 'retries'"):
        queueops.task(retries=3)(plain)


def test_using_leaves_the_task_as_it_was():
    task = queueops.get_task("echo")
    changed = task.using(key="k", priority=5).using(queue_name="mail").prepare()
    assert (changed.key, changed.priority, changed.queue) == ("k", 5, "mail")
    assert (task.prepare().key, task.prepare().priority, task.prepare().queue) == (None, 0, "default")


def test_a_task_can_be_declared_and_called_before_django_is_set_up():
    program = """
import queueops
@queueops.task(takes_context=True)
def double(context, n):
    return context.once("double", lambda: 2 * n)
print(double.name, double.call(21))
"""
    done = subprocess.run([sys.executable, "-c", program], env={}, capture_output=True, text=True)
    assert done.stdout == "__main__.double 42\n", done.stderr


def test_every_public_name_can_be_imported():
    assert [name for name in queueops.__all__ if not hasattr(queueops, name)] == []
