"""Ten ordinary typed functions, with one decorator each."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr

from supervisor_stream import Executor, Grant

executor = Executor("shop")


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str
    country: str = "NO"


class Category(BaseModel):
    title: str
    children: list["Category"] = []


@dataclass
class Line:
    price: Decimal
    count: int = 1


@executor.tool
def refund(order: str, amount: float) -> float:
    """Give money back for an order."""
    return amount * 1.2


@executor.tool
def ship(place: Address | None, speed: Speed = Speed.SLOW) -> str:
    return f"{place.city}, {place.country}, {speed.name}" if place else "Collected"


@executor.tool
def total(lines: list[Line], tip: Decimal = Decimal("0.50")) -> Decimal:
    return sum(line.price * line.count for line in lines) + tip


@executor.tool(read_only=True)
async def weekday(day: date) -> str:
    return day.strftime("%A")


@executor.tool
async def remind(at: datetime, early: timedelta = timedelta(hours=1)) -> int:
    return (at - early).hour


@executor.tool(read_only=True)
def find(order_id: UUID, limit: Annotated[int, Field(gt=0)] = 10, sort: Literal["new", "old"] = "new") -> list:
    return [order_id.version, limit, sort]


@executor.tool
def file_under(category: Category) -> int:
    return 1 + sum(map(file_under, category.children))


@executor.tool
def send_mail(to: list[str], subject: str, grant: Grant) -> str:
    return f"{grant.agent} wrote to {len(to)}"


@executor.tool
def log_in(user: str, code: SecretStr) -> int:
    return len(code.get_secret_value())


@executor.tool(name="stock.count")
def count(levels: dict[str, int], corner: tuple[int, int], tags: set[str] | None = None) -> list:
    return [sum(levels.values()), corner[1], tags]


executor.run_blocking()
