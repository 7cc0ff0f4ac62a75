"""Typed tasks whose annotations are text, and name what is defined further down."""

from __future__ import annotations

import dataclasses
import enum
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr

import queueops

if TYPE_CHECKING:
    from queueops import Context


@queueops.task(typed=True, takes_context=True)
def bill(context: Context, order: UUID, lines: list[Line], *, at: datetime, size: Size | None = None) -> Receipt:
    assert (type(order), type(at), context.attempt) == (UUID, datetime, 1)
    return Receipt(order, sum(line.price for line in lines), size)


@queueops.task(typed=True, max_running=1, max_running_by=lambda amount: amount.normalize())
async def double(amount: Decimal) -> Decimal:
    return amount * 2


@queueops.task(typed=True, max_attempts=1)
def log_in(account: Account, pin: SecretStr) -> None:
    raise PermissionError(f"{account.phrase.get_secret_value()} and {pin.get_secret_value()} were refused")


@queueops.task(typed=True)
def miscount() -> int:
    return "many"


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


@dataclasses.dataclass(frozen=True)
class Line:
    price: Decimal


@dataclasses.dataclass
class Receipt:
    order: UUID
    total: Decimal
    size: Size | None


class Account(BaseModel):
    user_name: str = Field(alias="userName")
    phrase: SecretStr


@queueops.task(typed=True)
def new_pin() -> SecretStr:
    return SecretStr("pin-4711")


@queueops.task(typed=True)
def new_account() -> Account:
    return Account(userName="ada", phrase="pin-4711")
