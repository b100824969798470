"""A request is checked in JSON's words with its numbers exact, and the same models make the OpenAPI document."""

from decimal import Decimal
from typing import Any

import msgspec
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator
from pydantic import BaseModel, Field

from supervisor_stream.protocol import codec
from supervisor_stream.service.models import Body, Name, Operation, Time, openapi, validate


class Item(Body):
    price: float
    args: dict[str, Any] = {}


class Order(Body):
    id: Name
    items: list[Item] = Field([], max_length=2)
    due: Time | None = None
    wait: float = 1


class Paging(BaseModel):
    limit: int = 50


class Receipt(msgspec.Struct):
    id: str


def read(body):
    return validate(Order, codec.parse(body.encode())[0])


def test_numbers_stay_exact():
    order = read('{"id": "a", "items": [{"price": 1, "args": {"a": 0.10, "b": 18446744073709551615}}], "wait": 0.5}')
    assert order.items[0].args == {"a": Decimal("0.10"), "b": 2**64 - 1} and order.wait == 0.5


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("[]", "Expected `object`"),
        ("{}", "Object missing required field `id`"),
        ('{"Id": "a"}', "Object contains unknown field `Id`"),
        ('{"id": 7}', "Expected `string` - at `$.id`"),
        ('{"id": ""}', "String should have at least 1 character - at `$.id`"),
        ('{"id": "a", "wait": "5"}', "Expected `number` - at `$.wait`"),
        ('{"id": "a", "wait": true}', "Expected `number` - at `$.wait`"),
        ('{"id": "a", "items": [{"price": "hunter2"}]}', "Expected `number` - at `$.items[0].price`"),
        ('{"id": "a", "items": [{"price": true}]}', "Expected `number` - at `$.items[0].price`"),
        ('{"id": "a", "items": [{}]}', "Object missing required field `price` - at `$.items[0]`"),
        ('{"id": "a", "due": "2027-01-05T10:00:00"}', "Expected `datetime` with a timezone component - at `$.due`"),
        ('{"id": "a", "due": 5}', "Expected `datetime`, got `int` - at `$.due`"),
    ],
)
def test_an_error_names_the_field_and_quotes_no_value(body, words):
    with pytest.raises(codec.Unreadable) as refused:
        read(body)
    assert str(refused.value) == words


def test_the_document_is_valid_and_made_from_the_models():
    place = Operation("POST", "/orders", "place", "Place one.", {200: ("Placed.", Receipt)}, body=[Order])
    find = Operation("GET", "/orders", "find", "List them.", {200: ("Found.", list[Receipt])}, query=Paging)
    document = openapi("shop", "A shop.", [place, find])

    assert list(OpenAPIV31SpecValidator(document).iter_errors()) == []
    assert document["components"]["schemas"].keys() == {"Item", "Order", "Receipt"}
    assert document["components"]["schemas"]["Item"]["properties"]["price"]["type"] == "number"
    assert [parameter["name"] for parameter in document["paths"]["/orders"]["get"]["parameters"]] == ["limit"]
