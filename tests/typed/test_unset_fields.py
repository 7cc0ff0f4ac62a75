"""A model's fields are set in the handler exactly where they were set for the caller."""

import dataclasses
import json
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, model_validator

import queueops
from queueops.models import Key
from queueops.rules.arguments import payloads
from queueops.testing import run_jobs
from tests.typed.test_conversion import taking


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None
    tags: list[str] = []


class Stamped(BaseModel, extra="forbid", frozen=True):
    id: UUID = Field(default_factory=uuid4, alias="ID")


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class OneOf(Patch):
    @model_validator(mode="after")
    def exactly_one(self):
        assert len(self.model_fields_set) == 1
        return self


@dataclasses.dataclass
class Box:
    inside: dict[str, list[Stamped | Patch]]


def changed_in_place():
    patch = Patch()
    patch.tags.append("new")
    return patch


@queueops.task(typed=True)
def update(patch: Patch) -> dict:
    return patch.model_dump(exclude_unset=True)


@queueops.task(typed=True)
def propose() -> Patch:
    return Patch(name="Ann")


def test_the_handler_gets_what_call_gets(database):
    for patch in (Patch(name="Ann"), Patch(name="Ann", email=None)):
        job = update.enqueue(patch)
        run_jobs()
        assert job.get_result() == update.call(patch)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Stamped, Stamped()),
        (Patch, changed_in_place()),
        (OneOf, OneOf(email=None)),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
        (Cat | Dog, Dog()),
        (Box, Box({"a": [Stamped(), Patch(name="Ann")]})),
    ],
)
def test_an_unset_field_keeps_its_value_and_stays_unset(annotation, value):
    task = taking(annotation)
    payload = task.prepare(value).payload
    (back,), _ = task.arguments(payload)
    assert back == value and fields_set(back) == fields_set(value)
    assert task.prepare(*json.loads(payload)[0]).payload == payload


def fields_set(value):
    models = value.inside["a"] if isinstance(value, Box) else [value]
    return [model.model_fields_set for model in models]


def test_plain_json_sets_only_the_fields_that_it_names():
    assert json.loads(update.prepare({"name": "Ann"}).payload) == [[{"name": "Ann"}], {}]


def test_a_model_whose_unset_fields_would_come_back_as_set_is_refused():
    with pytest.raises(queueops.InvalidJob, match="set them"):
        taking(frozenset[Stamped]).prepare(frozenset([Stamped()]))


def test_a_result_keeps_its_unset_fields_too(sqlite):
    job = propose.enqueue()
    run_jobs()
    assert job.get_result().model_dump(exclude_unset=True) == {"name": "Ann"}
    assert job.result["email"] is None


def test_a_key_tells_an_unset_field_from_a_set_one_unless_an_earlier_release_stored_it(database):
    keyed = update.using(key="k")
    first = keyed.enqueue(Patch(name="Ann", email=None, tags=[]))
    with pytest.raises(queueops.IdempotencyConflict):
        keyed.enqueue(Patch(name="Ann"))
    assert Key.objects.get().payload_digest == payloads.digest('[[{"name":"Ann","email":null,"tags":[]}],{}]')
    Key.objects.update(tells_unset=None)
    assert keyed.enqueue(Patch(name="Ann")).id == first.id
