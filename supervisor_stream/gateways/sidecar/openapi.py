"""The API's OpenAPI description, made from the types that the sidecar reads and writes."""

from importlib.metadata import version
from typing import Any

import msgspec

from supervisor_stream.gateways.sidecar.refusals import REFUSALS
from supervisor_stream.gateways.sidecar.requests import OPERATIONS
from supervisor_stream.protocol.records import Reply

Json = dict[str, Any]

PAGES = {
    "/openapi.json": ("describe", "This description."),
    "/healthz": ("live", "The sidecar is running."),
    "/readyz": ("ready", "The sidecar takes requests. It says nothing of Kafka or the processor."),
}
"""What GET is for: path -> operation id and meaning."""

_REF = "#/components/schemas/{name}"
_CREATED_AT = {
    "type": ["string", "null"],
    "format": "date-time",
    "description": "When this id was first proposed; keep it beside the id. Null if this sidecar does not know.",
}
_TRACEPARENT = {
    "name": "traceparent",
    "in": "header",
    "schema": {"type": "string"},
    "description": "The W3C trace that the verdict and the execution join.",
}


def describe(port: int) -> Json:
    operations = {f"/v1/{name}": {"post": _operation(name, kind)} for name, kind in OPERATIONS.items()}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "supervisor-stream sidecar",
            "version": version("supervisor-stream"),
            "description": "An agent proposes actions here and hears what became of them. It never runs them itself.",
        },
        "servers": [{"url": f"http://127.0.0.1:{port}"}],
        "paths": operations | {path: {"get": _page(*about)} for path, about in PAGES.items()},
        "components": {"schemas": _schemas()},
    }


def _operation(name: str, kind: type) -> Json:
    refusals = {
        str(status): _content(meaning, "Refusal") for status, meaning in REFUSALS.values() if status not in (404, 405)
    }
    return {
        "operationId": name,
        "summary": kind.__doc__,
        "parameters": [_TRACEPARENT],
        "requestBody": _content("At most 256 KiB.", kind.__name__) | {"required": True},
        "responses": {
            "200": _content("The processor's reply, which may be a refusal: read `state`.", "Reply"),
            **refusals,
            "503": _content("Undetermined: it may have run, may yet run, or may never. Resume it.", "Undetermined"),
        },
    }


def _page(name: str, meaning: str) -> Json:
    answer = {"description": meaning, "content": {"application/json": {"schema": {"type": "object"}}}}
    refused = _content(REFUSALS["forbidden"][1], "Refusal")
    return {"operationId": name, "summary": meaning, "responses": {"200": answer, "403": refused}}


def _content(description: str, schema: str) -> Json:
    return {"description": description, "content": {"application/json": {"schema": {"$ref": _REF.format(name=schema)}}}}


def _schemas() -> Json:
    _, schemas = msgspec.json.schema_components([*OPERATIONS.values(), Reply], ref_template=_REF)
    reply = {name: field for name, field in schemas["Reply"]["properties"].items() if name != "request"}
    return schemas | {
        "Reply": _object(
            "Where a proposal stands.",
            **reply,
            ok={"type": "boolean", "description": "Every step ran and succeeded."},
            final={"type": "boolean", "description": "False while `state` is `escalated` or `approved`."},
            created_at=_CREATED_AT,
        ),
        "Refusal": _object("This request was not sent to the processor.", error=_error(list(REFUSALS))),
        "Undetermined": _object(
            "Never a reason to go ahead, or to try again under a new id.",
            error=_error(["undetermined"]),
            id={"type": "string"},
            created_at=_CREATED_AT,
            state={"enum": ["escalated", "approved", None], "description": "The last state that was heard, if any."},
            forgotten={"type": "boolean", "description": "The processor does not know the id; the audit log may."},
        ),
    }


def _error(codes: list[str]) -> Json:
    return _object(
        "What went wrong.", code={"enum": codes}, message={"type": "string"}, fix={"type": ["string", "null"]}
    )


def _object(description: str, /, **properties: Json) -> Json:
    return {"type": "object", "description": description, "properties": properties, "required": list(properties)}
