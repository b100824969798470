"""A request's filters and paging, and lists cut to what one person may see."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Literal, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.shapes import Page
from supervisor_stream.protocol.records import Name, Verdict

A = TypeVar("A")
B = TypeVar("B")


class Query(Struct, kw_only=True):
    tenant: Name | None = None
    agent: str | None = None
    run: str | None = None
    action: str | None = None
    queue: str | None = None
    budget: str | None = None
    verdict: Verdict | None = None
    period: Literal["15m", "1h", "6h", "24h", "7d"] | None = None
    mine: bool = False
    whole: bool = False
    q: Annotated[str, Meta(max_length=500)] = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50

    @classmethod
    def read(cls, parameters: Mapping[str, str]) -> Self:
        try:
            return msgspec.convert({name: value for name, value in parameters.items() if value}, cls, strict=False)
        except msgspec.ValidationError as error:
            raise Denied(400, f"The query is not valid: {error}.") from None

    def tenants(self, person: Person) -> Callable[[str | None], bool]:
        """The test of whether a tenant is both asked for and visible."""
        if self.tenant is not None:
            person.require("viewer", self.tenant)
        return cache(lambda tenant: self.tenant in (None, tenant) and person.may("viewer", tenant))

    def found_in(self, texts: Iterable[str | None]) -> bool:
        text = " ".join(filter(None, texts)).lower()
        return all(word in text for word in self.q.lower().split())

    def page(self, matches: Sequence[A], show: Callable[[A], B]) -> Page[B]:
        items = [show(match) for match in matches[self.offset : self.offset + self.limit]]
        return Page(items, len(matches), self.offset, self.limit)
