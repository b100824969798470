"""An HTTP API's models: checking a request against one, and making the OpenAPI document from them.

A request is a pydantic model, filled from what `codec.parse` returned, so its numbers are exact and what the
protocol refuses is refused here too. An answer is a msgspec struct, like the records that it carries.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.json_schema import models_json_schema
from pydantic_core import ErrorDetails

from supervisor_stream.protocol import codec, records
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.text import shorten

Json = dict[str, Any]
M = TypeVar("M", bound=BaseModel)

_REF = "#/components/schemas/"
# pydantic's own words for these are Python's, and the caller wrote JSON.
_JSON_TYPES = {
    "bool_type": "boolean",
    "dict_type": "object",
    "float_type": "number",
    "int_type": "integer",
    "list_type": "array",
    "model_attributes_type": "object",
    "model_type": "object",
    "string_type": "string",
}


class Body(BaseModel):
    """A JSON request. No value is converted from another type, and a misspelt field is refused."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, use_attribute_docstrings=True)


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Time = Annotated[datetime, BeforeValidator(lambda value: codec.convert(value, records.Time))]


def validate(model: type[M], value: object) -> M:
    """Raises `codec.Unreadable`, which names the first wrong field and never quotes its value."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        # A misspelt field is also a missing one, and its spelling is the better clue.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise codec.Unreadable(shorten(_in_words(first), 300)) from None


def _in_words(error: ErrorDetails) -> str:
    kind, path = error["type"], list(error["loc"])
    if kind == "missing":
        words = f"Object missing required field `{path.pop()}`"
    elif kind == "extra_forbidden":
        words = f"Object contains unknown field `{path.pop()}`"
    elif kind in _JSON_TYPES:
        words = f"Expected `{_JSON_TYPES[kind]}`"
    elif kind == "value_error":
        words = str(error["ctx"]["error"])
    else:
        words = error["msg"].replace(" after validation", "")
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{words} - at `${where}`" if where else words


@dataclass(frozen=True)
class Operation:
    """One method of one path."""

    method: str
    path: str
    id: str
    summary: str
    responses: Mapping[int, tuple[str, Any]]
    """Status -> its meaning, and any type that msgspec can describe."""
    body: Sequence[type[BaseModel]] = ()
    """The body is one of these."""
    query: type[BaseModel] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """Optional request headers, and what each is for."""


def openapi(title: str, description: str, operations: Sequence[Operation], **more: Any) -> Json:
    """`more` goes to the top level, as `servers` and `security` do."""
    models = dict.fromkeys(model for operation in operations for model in operation.body)
    _, requests = models_json_schema([(model, "validation") for model in models], ref_template=_REF + "{model}")
    kinds = list(dict.fromkeys(kind for operation in operations for _, kind in operation.responses.values()))
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REF + "{name}")
    if shared := components.keys() & requests.get("$defs", {}).keys():
        raise ValueError(f"A request and an answer have the same name: {sorted(shared)}")

    answers = dict(zip(kinds, schemas, strict=True))
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, answers)
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version("supervisor-stream"), "description": description},
        **more,
        "paths": paths,
        "components": {"schemas": requests.get("$defs", {}) | components, **more.get("components", {})},
    }


def _describe(operation: Operation, answers: Mapping[Any, Json]) -> Json:
    described: Json = {"operationId": operation.id, "summary": operation.summary}
    query = operation.query.model_json_schema() if operation.query else {}
    parameters = [
        {"name": name, "in": "query", "schema": schema, "required": name in query.get("required", ())}
        for name, schema in query.get("properties", {}).items()
    ] + [
        {"name": name, "in": "header", "schema": {"type": "string"}, "description": meaning}
        for name, meaning in operation.headers.items()
    ]
    if parameters:
        described["parameters"] = parameters
    if bodies := [{"$ref": _REF + model.__name__} for model in operation.body]:
        described["requestBody"] = _content(bodies[0] if len(bodies) == 1 else {"oneOf": bodies}) | {"required": True}
    described["responses"] = {
        str(status): {"description": meaning} | _content(answers[kind])
        for status, (meaning, kind) in operation.responses.items()
    }
    return described


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
