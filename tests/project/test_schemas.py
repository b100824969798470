import base64
import hashlib
import hmac
import json

import jsonschema_rs
import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from scripts.generate_schemas import CHANNELS, FOLDER, files
from supervisor_stream.protocol.codec import encode
from tests.support.desk import Desk, act
from tests.support.manual import each_example, examples


def schema(name):
    return jsonschema_rs.validator_for(json.loads((FOLDER / f"{name}.schema.json").read_text()), validate_formats=True)


def test_the_published_files_are_what_the_code_generates():
    published = {path.name: path.read_text(encoding="utf-8") for path in FOLDER.iterdir()}
    assert published == files(), "run scripts/generate_schemas.py"


def test_everything_that_the_core_writes_fits_its_schema():
    desk = Desk("""
        actions: {pay: {args: {n: number}}, wipe: {risk: high}}
        budgets: [{id: b, action: pay, cost: args.n, limit: 9.5, then: revise}]
    """)
    plan = desk.propose(act("wipe"), act("pay", n=1.5))
    desk.review(plan, comment="Fine.")
    desk.command("halt", action="wipe")
    desk.report(plan, "succeeded", result=[1])
    desk.propose(act("pay", n=100))
    desk.send("proposals", b"garbage")
    desk.wait(days=9)
    assert {output.topic for output in desk.outputs} == set(CHANNELS) - {"proposals", "commands", "outcomes"}
    for output in desk.outputs:
        schema(CHANNELS[output.topic][0]).validate(json.loads(output.value))


@pytest.mark.parametrize(
    "change", [{"id": ""}, {"id": 5}, {"actions": []}, {"actions": [{"name": "x", "arguments": {}}]}, {"op": "run"}]
)
def test_the_proposal_schema_refuses_what_the_core_refuses(change):
    desk = Desk("default: approve")
    proposal = json.loads(encode(desk.proposal(act("x"), **change)))
    assert (schema("proposal").is_valid(proposal), desk.send("proposals", proposal).kind) == (False, "invalid")


@each_example("docs/protocol.md", "json")
def test_the_examples_in_the_manual_fit_their_schemas(example):
    # A key is no record, and has a test of its own.
    if "public_keys" not in (value := json.loads(example)):
        schema(example.label).validate(value)


@examples("docs/protocol.md", layout="0x00")
def test_the_vectors_follow_from_the_manual_with_other_libraries(layout):
    vectors = json.loads((FOLDER / "test-vectors.json").read_text(encoding="utf-8"))
    public_key = Ed25519PublicKey.from_public_bytes(base64.b64decode(vectors["key"]["public_keys"]["1"]))
    for case in vectors["inputs"] + vectors["grants"]:
        message = "".join("\0" if part == "0x00" else case[part] for part in layout.split()).encode()
        signature = base64.b64decode(case["headers"]["supervisor-signature"])
        if proof := base64.b64decode(case["headers"].get("supervisor-proof", "")):
            message = b"\0batch\0" + root_of(message, proof)
        if case in vectors["inputs"]:
            assert signature == hmac.digest(base64.b64decode(vectors["key"]["secret"]), message, "sha256")
        elif case["valid"]:
            public_key.verify(signature, message)
        else:
            with pytest.raises(InvalidSignature):
                public_key.verify(signature, message)


def root_of(message, proof):
    node = hashlib.sha256(b"\0" + message).digest()
    for step in range(proof[0]):
        side, other = proof[1 + 33 * step], proof[2 + 33 * step : 34 + 33 * step]
        node = hashlib.sha256(b"\1" + (other + node if side == ord("L") else node + other)).digest()
    return node


def opened(secret, info, sealed):
    sealed = base64.b64decode(sealed)
    return (
        AESGCM(HKDF(SHA256(), 32, sealed[:16], info).derive(secret)).decrypt(sealed[16:28], sealed[28:], None).decode()
    )


def test_the_seals_in_the_vectors_open_as_the_manual_says():
    vectors = json.loads((FOLDER / "test-vectors.json").read_text(encoding="utf-8"))
    reply, grant, parts = vectors["sealed_reply"], vectors["sealed_grant"], vectors["reply_parts"]
    assert opened(base64.b64decode(reply["key"]["secret"]), b"replies\0prod.", reply["sealed"]) == reply["plain"]
    part = AESGCM(base64.b64decode(parts["key"])).decrypt(bytes(12), base64.b64decode(parts["data"][0]), None)
    assert part.decode() == parts["plain"]

    outside = grant["outside"]
    for case in grant["keys"]:
        _, tenants, names, *_ = case["key"]["name"].split(";")
        secret = base64.b64decode(case["key"]["seals"]["1"][0])
        if tenants.endswith("*"):
            for link in [*(bytes((1, byte)) for byte in outside["tenant"].encode()[len(tenants) - 1 :]), b"\0"]:
                secret = hmac.digest(secret, link, "sha256")
        secret = hmac.digest(secret, outside["executor"].encode(), "sha256")
        if names.endswith("*"):
            secret = aes_key_unwrap(secret, base64.b64decode(outside["wraps"])[40 * (len(names) - 1) :][:40])
        assert (secret == base64.b64decode(grant["secret"])) == case["opens"]
    assert opened(base64.b64decode(grant["secret"]), b"approved\0prod.", outside["sealed"]) == grant["plain"]
