"""Writes schemas/ from the code. A test fails when the two have drifted apart.

.venv/bin/python scripts/generate_schemas.py
"""

import base64
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import msgspec

from supervisor_stream.policy import policy_schema
from supervisor_stream.protocol import headers, parts, topics
from supervisor_stream.protocol.audit import AuditRecord, link
from supervisor_stream.protocol.commands import Command
from supervisor_stream.protocol.keys import KEY_FORMAT, Key, KeyName, Keyring, Role
from supervisor_stream.protocol.records import (
    Decision,
    Grant,
    Joined,
    Outcome,
    OutcomePart,
    Proposal,
    Query,
    Recall,
    Reply,
    ReplyPart,
    SealedGrant,
    SealedReply,
)
from supervisor_stream.protocol.seals import Sealer, audience_secret, grant_secret
from supervisor_stream.protocol.signatures import Notary, sign_input

_SALT = bytes(range(100, 116))
FOLDER = Path(__file__).parents[1] / "schemas"
RECORDS: dict[str, Any] = {
    "proposal": Proposal | Query,
    "decision": Decision,
    "grant": Grant | SealedGrant | Recall | Joined,
    "reply": Reply | SealedReply | ReplyPart,
    "outcome": Outcome | OutcomePart,
    "command": Command,
    "audit": AuditRecord,
}
# Topic: its record, its key, and who writes and reads it.
CHANNELS = {
    topics.PROPOSALS: ("proposal", "the tenant", "Workers propose plans, and ask about them."),
    topics.COMMANDS: ("command", "the tenant", "People review, halt, resume, adjust, resolve, forget and withdraw."),
    topics.OUTCOMES: ("outcome", "the tenant", "Executors report on grants."),
    topics.APPROVED: ("grant", "`tenant/run`", "Executors read this and nothing else."),
    topics.REVISE: ("decision", "`tenant/run`", "Plans that the agent should change."),
    topics.BLOCKED: ("decision", "`tenant/run`", "Plans and inputs that were refused."),
    topics.ESCALATIONS: ("decision", "`tenant/run`", "Plans that wait for people."),
    topics.REPLIES: ("reply", "the tenant", "Workers read where their proposals stand."),
    topics.AUDIT: ("audit", "the tenant", "Every input, timer and policy, in the order applied."),
}


def record_schema(name: str) -> dict[str, Any]:
    # msgspec cannot describe a union of untagged records in one go.
    kinds = get_args(RECORDS[name]) if name in ("proposal", "grant", "reply", "outcome") else [RECORDS[name]]
    roots, definitions = msgspec.json.schema_components(kinds, ref_template="#/$defs/{name}")
    root = {"anyOf": list(roots)} if len(roots) > 1 else dict(roots[0])
    root.pop("discriminator", None)  # OpenAPI's word, not JSON Schema's
    if name == "proposal":
        definitions["Proposal"]["not"] = {"required": ["op"]}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"supervisor-stream {name}"}
    return head | root | {"$defs": definitions}


def inlined(node: Any, definitions: dict[str, Any]) -> Any:
    """AsyncAPI embeds schemas, where a reference would be read against the whole document."""
    if isinstance(node, list):
        return [inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    target = inlined(definitions[node["$ref"].rpartition("/")[2]], definitions) if "$ref" in node else {}
    return target | {k: inlined(v, definitions) for k, v in node.items() if k not in ("$ref", "$defs", "$schema")}


def asyncapi() -> dict[str, Any]:
    header_names = headers.KEY, headers.SIGNATURE, headers.PROOF, headers.TRACEPARENT
    messages = {
        name: {
            "name": name,
            "headers": {"type": "object", "properties": {header: {"type": "string"} for header in header_names}},
            "payload": inlined(schema := record_schema(name), schema["$defs"]),
        }
        for name in RECORDS
    }
    channels = {
        topic: {
            "address": "{prefix}" + topic,
            "description": f"{description} The key is {key}.",
            "parameters": {"prefix": {"description": "The deployment's prefix.", "default": ""}},
            "messages": {record: {"$ref": f"#/components/messages/{record}"}},
        }
        for topic, (record, key, description) in CHANNELS.items()
    }
    operations = {
        f"{action}_{topic}": {"action": action, "channel": {"$ref": f"#/channels/{topic}"}}
        for topic in CHANNELS
        for action in ["receive" if topic in topics.INPUTS else "send"]
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "supervisor-stream",
            "version": version("supervisor-stream"),
            "description": "The processor's side of the protocol. Read every topic with `read_committed`.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages},
    }


def _key(keyring: Keyring, role: Role, tenants: str, names: str) -> Key:
    name = str(KeyName(role, (tenants,), (names,), 1, "0123456789ab"))
    seals = {1: [audience_secret(keyring.generations[1], names, tenants)]} if role == "executor" else {}
    secret = keyring.secret_of(name.encode(), 1)
    return Key(version=KEY_FORMAT, name=name, secret=secret, public_keys=keyring.public_keys(), seals=seals)


def sealed_grant(keyring: Keyring, plain: str) -> Any:
    secret, wraps = grant_secret(keyring.generations[1], "acme-1", "payments")
    sealed = Sealer(secret, topics.APPROVED, "prod.", _SALT).seal(plain.encode())
    tried = [("*", "payments", True), ("acme-*", "pay*", True), ("acme-1", "*", True)]
    tried += [("acme-2", "payments", False), ("*", "mail", False)]
    keys = [{"key": _key(keyring, "executor", tenants, names), "opens": opens} for tenants, names, opens in tried]
    outside = {"tenant": "acme-1", "executor": "payments", "generation": 1, "wraps": wraps, "sealed": sealed}
    case = {"prefix": "prod.", "outside": outside, "secret": secret, "plain": plain, "keys": keys}
    return msgspec.to_builtins(case, str_keys=True)


def sealed_reply(keyring: Keyring) -> Any:
    key, plain = _key(keyring, "worker", "acme", "support-*"), '{"id":"p-1","state":"succeeded"}'
    sealed = Sealer(key.secret, topics.REPLIES, "prod.", _SALT).seal(plain.encode())
    return msgspec.to_builtins({"prefix": "prod.", "key": key, "sealed": sealed, "plain": plain}, str_keys=True)


def reply_parts() -> Any:
    key, plain = bytes(range(32, 64)), '{"step":0,"status":"succeeded","result":"café","error":null}'
    pieces = parts.split(plain.encode(), key)
    return msgspec.to_builtins({"key": key, "data": pieces, "parts": parts.describe(pieces), "plain": plain})


def vectors() -> dict[str, Any]:
    keyring = Keyring(version=KEY_FORMAT, generations={1: bytes(range(32))}, signing=1, state_secret=bytes(32))
    key = _key(keyring, "executor", "*", "payments")
    outcome = '{"id":"p-1","tenant":"acme","step":0,"status":"succeeded","result":"café"}'
    grant = '{"id":"p-1","action":{"name":"refund","args":{"amount":49.90}}}'

    def case(topic: str, prefix: str, value: str, signed: list[tuple[str, bytes]], valid: bool) -> dict[str, Any]:
        found = {header: text.decode() for header, text in signed}
        return {"topic": topic, "prefix": prefix, "value": value, "headers": found, "valid": valid}

    signed_grant = Notary(keyring, "prod.").sign(topics.APPROVED, grant.encode())
    batch = [grant.replace("p-1", f"p-{number}") for number in (1, 2, 3)]
    proofs = Notary(keyring, "prod.").sign_grants([each.encode() for each in batch])
    return {
        "description": "Public test data. Each `value` is signed as its UTF-8 bytes.",
        "keyring_generation_1": base64.b64encode(keyring.generations[1]).decode(),
        "key": msgspec.to_builtins(key, str_keys=True),
        "inputs": [
            case(topics.OUTCOMES, prefix, outcome, sign_input(key, topics.OUTCOMES, prefix, outcome.encode()), True)
            for prefix in ("", "prod.")
        ],
        "grants": [
            case(topics.APPROVED, "prod.", grant, signed_grant, True),
            case(topics.APPROVED, "test.", grant, signed_grant, False),
            case(topics.APPROVED, "prod.", grant.replace("49.90", "49.9"), signed_grant, False),
            *(case(topics.APPROVED, "prod.", each, signed, True) for each, signed in zip(batch, proofs, strict=True)),
            case(topics.APPROVED, "prod.", batch[0], proofs[1], False),
        ],
        "sealed_grant": sealed_grant(keyring, grant),
        "sealed_reply": sealed_reply(keyring),
        "reply_parts": reply_parts(),
        "home_partitions": [
            {"tenant": tenant, "partitions": 12, "home": topics.home_partition(tenant, 12)}
            for tenant in ("default", "acme", "bigco", "café")
        ],
        "audit_links": [{"record": '{"v":1}', "next_prev": link(b'{"v":1}')}],
    }


def files() -> dict[str, str]:
    documents = {f"{name}.schema.json": record_schema(name) for name in RECORDS}
    documents |= {"policy.schema.json": policy_schema(), "asyncapi.json": asyncapi(), "test-vectors.json": vectors()}
    return {name: json.dumps(document, indent=2, ensure_ascii=False) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for file_name, text in files().items():
        (FOLDER / file_name).write_text(text, encoding="utf-8")
