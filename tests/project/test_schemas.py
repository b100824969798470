import base64
import hmac
import json
import re

import jsonschema_rs
import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from scripts.generate_schemas import CHANNELS, FOLDER, files
from supervisor_stream.protocol.codec import encode
from tests.support.desk import Desk, act
from tests.support.tools import ROOT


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


def test_the_examples_in_the_manual_fit_their_schemas():
    examples = re.findall(r"```json (\w+)\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)
    assert len(examples) == 10
    for name, text in examples:
        schema(name).validate(json.loads(text))


def test_the_vectors_follow_from_the_manual_with_other_libraries():
    vectors = json.loads((FOLDER / "test-vectors.json").read_text(encoding="utf-8"))
    public_key = Ed25519PublicKey.from_public_bytes(base64.b64decode(vectors["key"]["public_keys"]["1"]))
    for case in vectors["inputs"] + vectors["grants"]:
        message = "\0".join([case["topic"], case["prefix"], case["value"]]).encode()
        signature = base64.b64decode(case["headers"]["supervisor-signature"])
        if case in vectors["inputs"]:
            assert signature == hmac.digest(base64.b64decode(vectors["key"]["secret"]), message, "sha256")
        elif case["valid"]:
            public_key.verify(signature, message)
        else:
            with pytest.raises(InvalidSignature):
                public_key.verify(signature, message)
