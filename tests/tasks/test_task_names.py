"""A name stands for one function, however that function was built."""

import importlib
import pickle
import sys
import textwrap

import pytest

import queueops
from queueops import InvalidJob, registry

PRELUDE = """
import functools
from queueops import task

def careless(func):
    def wrapper(*args, **kwargs):
        return func(*args, **kwargs)
    return wrapper

def times(factor):
    def decorate(func):
        @functools.wraps(func)
        def wrapper():
            return factor * func()
        return wrapper
    return decorate

def one():
    return 1

def two():
    return 2

def make(n):
    def made():
        return n
    return made

def declare(n):
    @task
    def made():
        return n
    return made

class Giver:
    def __init__(self, n):
        self.n = n
    def __call__(self):
        return self.n
    def give(self):
        return self.n
    @classmethod
    def kind(cls):
        return cls.__name__
    @staticmethod
    def fixed():
        return 1

class Other(Giver):
    @staticmethod
    def fixed():
        return 2

named = task(name="shared")
"""

PAIRS = {
    "decorator without wraps": ("task(careless(one))", "task(careless(two))"),
    "decorator with wraps": ("task(times(1)(one))", "task(times(2)(one))"),
    "wrapped and bare": ("task(one)", "task(times(2)(one))"),
    "lambdas": ("named(lambda: 1)", "named(lambda: 2)"),
    "closures": ("task(make(1))", "task(make(2))"),
    "equal values of two types": ("task(make(1))", "task(make(True))"),
    "factory": ("declare(1)", "declare(2)"),
    "partials": ("named(functools.partial(abs, 1))", "named(functools.partial(abs, 2))"),
    "callable objects": ("named(Giver(1))", "named(Giver(2))"),
    "bound methods": ("task(Giver(1).give)", "task(Giver(2).give)"),
    "class methods": ("task(Giver.kind)", "task(Other.kind)"),
    "static methods": ("task(Giver.fixed)", "task(Other.fixed)"),
    "caches": ("task(functools.cache(make(1)))", "task(functools.cache(make(2)))"),
}
each_pair = pytest.mark.parametrize(("first", "second"), PAIRS.values(), ids=PAIRS)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a module with this source after the prelude, or reload it."""
    monkeypatch.setattr(registry, "_tasks", {})
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def load(source, name="declaring", prelude=PRELUDE):
        (tmp_path / f"{name}.py").write_text(prelude + textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.reload(sys.modules[name]) if name in sys.modules else importlib.import_module(name)

    yield load
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@each_pair
def test_two_functions_of_one_module_cannot_share_a_name(load, first, second):
    with pytest.raises(InvalidJob, match=r"is taken by .*declaring.py:\d+.* another name="):
        load(f"a = {first}\nb = {second}")


@each_pair
def test_two_functions_of_two_modules_cannot_share_a_name(load, first, second):
    load(f"a = {first}")
    with pytest.raises(InvalidJob, match="is taken by"):
        load(f"b = {second}", "second", prelude="from declaring import *\n")


@each_pair
def test_a_task_declared_after_import_never_makes_an_earlier_one_run_its_function(load, first, second):
    module = load(f"def first(): return {first}\ndef second(): return {second}")
    earlier = module.first()
    with pytest.raises(InvalidJob, match="is taken by"):
        module.second()
        earlier.prepare()


@each_pair
def test_a_reloaded_module_takes_its_names_again_and_old_references_still_enqueue(load, first, second, caplog):
    old = load(f"a = {first}").a
    new = load(f"\n\na = {second}").a
    assert registry.find(old.prepare().task) is new
    assert not caplog.records


def test_the_refusal_names_both_places_and_the_missing_wraps(load):
    with pytest.raises(InvalidJob, match=r"declaring\.py:\d+.*declaring\.py:\d+.*functools\.wraps"):
        load("task(careless(one))\ntask(careless(two))")


def test_a_lone_task_under_a_careless_decorator_keeps_its_name_and_knows_its_module(load):
    load("")
    task = load("a = task(careless(one))", "second", prelude="from declaring import *\n").a
    assert (task.name, task.origin.module) == ("declaring.wrapper", "second")


TWICE = "a = task(on_crash='quarantine')(one)", "b = task(queue_name='other')(one)"


@pytest.mark.parametrize(
    "source", ["{}\n{}", "def ready():\n    {}\n    {}", "{}\ndef ready():\n    {}"], ids=["import", "later", "both"]
)
def test_a_second_declaration_of_a_function_is_refused_and_the_first_keeps_its_options(load, source):
    with pytest.raises(InvalidJob, match=r"is taken by .*another name=.*using\("):
        load(source.format(*TWICE)).ready()
    assert registry.find("declaring.one").policy.on_crash == "quarantine"


def test_a_function_keeps_the_options_of_each_name_that_it_is_declared_under(load):
    load("a = task(on_crash='quarantine')(one)\nb = task(name='again', queue_name='other')(one)")
    assert [registry.find(name).policy.on_crash for name in ("declaring.one", "again")] == ["quarantine", "retry"]


def test_a_task_that_a_loop_has_declared_again_with_other_options_no_longer_enqueues(load):
    module = load("def ready(): return [task(on_crash=each)(one) for each in ('quarantine', 'retry')]")
    careful, careless = module.ready()
    assert careless.prepare().policy.on_crash == "retry"
    with pytest.raises(InvalidJob, match="is taken by"):
        careful.using(priority=1).prepare()


def test_a_reload_may_change_a_tasks_options(load):
    load("a = task(timeout=9)(one)")
    load("a = task(timeout=500)(one)")
    assert registry.find("declaring.one").policy.timeout == 500


def test_a_task_whose_function_can_be_pickled_can_be_too(load):
    assert pickle.loads(pickle.dumps(load("a = task(one)").a)).prepare().task == "declaring.one"


def test_a_module_that_failed_half_way_can_be_imported_again(load):
    with pytest.raises(ZeroDivisionError):
        load("a = declare(1)\n1 / 0")
    assert load("a = declare(2)").a.call() == 2


def test_a_second_def_of_one_name_is_refused(load):
    with pytest.raises(InvalidJob, match="is taken by"):
        load("@task(every=60)\ndef job(): return 1\n@task\ndef job(): return 2")


def test_a_test_may_declare_its_task_each_time_that_it_runs(load):
    for seen in ([], []):

        @queueops.task
        def note(seen=seen):
            seen.append("ran")

        registry.find(note.prepare().task).call()
        assert seen == ["ran"]
