import base64
import hmac
import json

import jsonschema_rs
import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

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
        if case in vectors["inputs"]:
            assert signature == hmac.digest(base64.b64decode(vectors["key"]["secret"]), message, "sha256")
        elif case["valid"]:
            public_key.verify(signature, message)
        else:
            with pytest.raises(InvalidSignature):
                public_key.verify(signature, message)
