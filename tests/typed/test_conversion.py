import dataclasses
import functools
import itertools
import json
import sys
from collections.abc import Awaitable, Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.core.exceptions import ImproperlyConfigured
from pydantic import AfterValidator, AliasPath, BaseModel, Field, SecretBytes, SecretStr

from queueops.declare import Task
from queueops.exceptions import GiveUp, InvalidJob
from queueops.models import Job
from tests.typed.orders import Account, Line, Size

ID = UUID(int=7)
NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)


def typed(func):
    return Task(func, {"name": "shop.typed", "typed": True})


def taking(annotation):
    def func(value): ...

    func.__annotations__ = {"value": annotation}
    return typed(func)


class Strict(BaseModel, strict=True, frozen=True):
    id: UUID
    pair: tuple[int, date]


class Renamed(BaseModel, extra="forbid"):
    first: int = Field(validation_alias=AliasPath("numbers", 0), serialization_alias="one")
    tags: set[str] = set()

    @pydantic.computed_field
    def second(self) -> int:
        return self.first + 1


class OwnInit(BaseModel):
    api_key: SecretStr = Field(alias="apiKey")

    def __init__(self, **given):
        super().__init__(**given)


class Forgetful(BaseModel):
    left_out: int = Field(0, exclude=True)


class Admin(Account):
    level: int = 1


class Point(NamedTuple):
    x: Decimal
    y: Decimal


@dataclasses.dataclass
class Tree:
    branches: "list[Tree]"


ACCOUNT = Account(userName="ada", phrase="open sesame")


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (UUID, ID, str(ID)),
        (datetime, NOON, "2030-01-31T12:00:00Z"),
        (timedelta, timedelta(days=1, microseconds=1), "P1DT0.000001S"),
        (Decimal, Decimal("0.10000000000000000000010"), "0.10000000000000000000010"),
        (Size, Size.LARGE, 2),
        (datetime | date, NOON.date(), "2030-01-31"),
        (str | UUID, ID, str(ID)),
        (Path, Path("a/b"), "a/b"),
        (int, 2**80, 2**80),
        (str, "nul \0 é", "nul \0 é"),
        (Any, "half \ud800", "half \ud800"),
        (Literal["a", "b"] | None, None, None),
        (dict[UUID, Line], {ID: Line(Decimal(1))}, {str(ID): {"price": "1"}}),
        (dict[int, Any], {1: [None]}, {"1": [None]}),
        (set[int], {1000, 8, -3}, [-3, 8, 1000]),
        (frozenset[Line], frozenset(Line(Decimal(n)) for n in range(5)), [{"price": str(n)} for n in range(5)]),
        (Point, Point(Decimal(1), Decimal(2)), ["1", "2"]),
        (Tree, Tree([Tree([])]), {"branches": [{"branches": []}]}),
        (Strict, Strict(id=ID, pair=(1, NOON.date())), {"id": str(ID), "pair": [1, "2030-01-31"]}),
        (Renamed, Renamed(numbers=[4], tags=set("edcba")), {"first": 4, "tags": list("abcde")}),
        (list[Account], [ACCOUNT], [{"user_name": "ada", "phrase": "open sesame"}]),
        (OwnInit, OwnInit(apiKey="k"), {"apiKey": "k"}),
        (dict[str, SecretBytes], {"a": SecretBytes(b"k")}, {"a": "k"}),
        (pydantic.Secret[date], pydantic.Secret[date](NOON.date()), "2030-01-31"),
        (pydantic.RootModel[set[str]], pydantic.RootModel[set[str]](set("edcba")), list("abcde")),
    ],
)
def test_a_value_is_stored_as_plain_json_and_comes_back_the_same(annotation, value, stored):
    task = taking(annotation)
    payload = task.prepare(value).payload
    assert json.loads(payload) == [[stored], {}]
    (back,), _ = task.arguments(payload)
    assert back == value and type(back) is type(value)
    assert task.prepare(stored).payload == payload


def test_a_time_in_the_hour_that_the_clocks_repeat_keeps_its_instant():
    second_time = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    task = taking(datetime)
    (back,), _ = task.arguments(task.prepare(second_time).payload)
    assert back.timestamp() == second_time.timestamp()


def test_every_kind_of_parameter_is_converted_and_stays_where_the_caller_put_it():
    @typed
    def task(first: UUID, /, plain, *rest: Decimal, size: Size = Size.SMALL, **more: date): ...

    payload = task.prepare(ID.hex, (1, 2), 3, "4.5", first=NOON.date()).payload
    assert json.loads(payload) == [[str(ID), [1, 2], "3", "4.5"], {"first": "2030-01-31"}]
    assert task.arguments(payload) == ([ID, [1, 2], Decimal(3), Decimal("4.5")], {"first": NOON.date()})


def test_annotations_are_found_in_local_names_and_through_decorators_and_partials():
    @dataclasses.dataclass
    class Local:
        id: UUID

    def func(n: int, value: "list[Local]") -> "Awaitable[Local]": ...

    @functools.wraps(func)
    def wrapper(*args, **kwargs): ...

    task = typed(functools.partial(wrapper, 1))
    assert task.arguments(task.prepare([{"id": ID}]).payload) == ([[Local(ID)]], {})
    assert task.converter.load_result(task.converter.dump_result(Local(ID))) == Local(ID)


def quoting(value):
    raise ValueError(f"{value} is too weak")


def failing(value):
    raise KeyError(value)


def doubled(value, times):
    return functools.reduce(lambda inner, _: Tree([inner, inner]), range(times), value)


def cycle():
    tree = Tree([])
    tree.branches.append(tree)
    return tree


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (UUID, lambda: "open sesame", "value: Input should be a valid UUID"),
        (int, lambda: 1.5, "value: Input should be a valid integer"),
        (Annotated[int, Field(gt=0)], lambda: 0, "value: Input should be greater than 0"),
        (list[Line], lambda: [{"price": 1}, {"price": "x"}], "value[1].price: Input should be a valid decimal"),
        (list[int], lambda: ["x"] * 10, "and 7 more"),
        (Account, lambda: {"phrase": "open sesame"}, "value.userName: Field required"),
        (Line, lambda: Line("open sesame"), "value.price: Input should be a valid decimal"),
        (Annotated[str, AfterValidator(quoting)], lambda: "open sesame", "value: Value error, •••••• is too weak"),
        (Annotated[str, AfterValidator(failing)], lambda: "open sesame", "value cannot be converted: KeyError"),
        (Any, lambda: ID, "value is of type UUID"),
        (dict[str, Any], lambda: {"at": NOON}, "value would come back from JSON as str, not datetime"),
        (dict, lambda: {1: 2}, "value would come back from JSON changed"),
        (Account, lambda: Admin(userName="a", phrase="open sesame"), "as Account, not Admin"),
        (Forgetful, lambda: Forgetful(left_out=1), "value.left_out would come back from JSON changed"),
        (Annotated[int, AfterValidator(lambda n: n + 1)], lambda: 1, "value would come back from JSON changed"),
        (dict[Size, int], lambda: {Size.SMALL: 1}, "value could not be read back from JSON"),
        (float, lambda: float("nan"), "value"),
        (float | None, lambda: float("inf"), "value"),
        (bytes, lambda: b"\xff open sesame", "value cannot be converted"),
        (list[int], itertools.count, "value is or holds an iterator"),
        (list[int], lambda: range(10**30), "over the limit of 1 MiB"),
        (list[str], lambda: ["x" * 1000] * 10**5, "over the limit of 1 MiB"),
        (Tree, lambda: doubled(Tree(["x" * 1000]), 30), "over the limit of 1 MiB"),
        (Tree, cycle, "value contains itself"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name_and_is_not_shown(annotation, value, said):
    with pytest.raises(InvalidJob) as refusal:
        taking(annotation).prepare(value())
    assert said in str(refusal.value) and "sesame" not in str(refusal.value)
    assert refusal.value.__suppress_context__ or not refusal.value.__context__


@pytest.mark.parametrize(
    ("args", "kwargs", "said"),
    [
        ((), {}, "missing a required argument: 'value'"),
        ((), {"valeu": 1}, "unexpected keyword argument 'valeu'"),
        ((1, 2), {}, r"too many positional arguments; it takes \(value\)"),
        ((1,), {"value": 1}, "multiple values for argument 'value'"),
        (("x",), {}, "value: Input should be a valid integer"),
    ],
)
def test_a_call_that_does_not_fit_is_refused_at_enqueue_and_given_up_once_stored(args, kwargs, said):
    task = taking(int)
    with pytest.raises(InvalidJob, match=said):
        task.prepare(*args, **kwargs)
    with pytest.raises(GiveUp, match=said):
        task.arguments(json.dumps([args, kwargs]))


@pytest.mark.parametrize(
    ("annotation", "said"),
    [
        (list[Job], "Job is a Django model"),
        (Task, "cannot convert"),
        (Iterable[int], "use a list"),
        ("not python!", "not python"),
    ],
)
def test_an_annotation_that_json_cannot_carry_is_refused_where_it_is_declared(annotation, said):
    with pytest.raises(InvalidJob, match=f"annotation of 'value' in shop.typed cannot be used.*{said}"):
        taking(annotation)


def test_a_field_as_a_default_is_refused_because_the_function_would_receive_it():
    def func(count: int = Field(1, gt=0)): ...

    with pytest.raises(InvalidJob, match="belongs in Annotated"):
        typed(func)


def test_a_name_that_is_never_defined_refuses_the_enqueue_even_if_only_the_result_has_it():
    @typed
    def task() -> "Nowhere": ...  # noqa: F821

    with pytest.raises(InvalidJob, match=r"return annotation .*'Nowhere'.*TYPE_CHECKING"):
        task.prepare()


def test_a_stored_result_that_no_longer_fits_says_so():
    @typed
    def task() -> UUID: ...

    with pytest.raises(ValueError, match=r"stored result does not fit shop\.typed"):
        task.converter.load_result(5)


def test_without_pydantic_the_declaration_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    with pytest.raises(ImproperlyConfigured, match=r"queueops\[typed\]"):
        taking(int)
