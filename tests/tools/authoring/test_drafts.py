"""A draft accepts all that its tool accepts, checks all that a policy can, and names the rest."""

import json
import os
from random import Random

import jsonschema_rs
import pytest

from supervisor_stream.policy import parse_policy
from supervisor_stream.policy.loader import check_text
from supervisor_stream.protocol.codec import encode, parse
from supervisor_stream.tools.authoring.disagreements import disagreements
from supervisor_stream.tools.authoring.drafts import draft_policy
from supervisor_stream.tools.authoring.sources import Offered, ToolSource
from tests.support.desk import Desk, act, rules
from tests.tools.authoring.random_schemas import DRAFT_7, RandomSchema

STRING = {"type": "string"}
NODE = {"type": "object", "properties": {"name": STRING, "next": {"$ref": "#/$defs/Node"}}, "required": ["name"]}


class Draft:
    def __init__(self, schema, read_only=False):
        self.source = ToolSource("tools.json", "shop", {"shop.act": Offered("", schema, read_only)}, is_mcp=True)
        self.text = draft_policy([self.source], trust_read_only=True)
        self.policy = parse_policy(self.text)
        self._action = self.policy.action("shop.act")

    def filled(self, args):
        args = parse(encode(args))[0]
        return self._action.with_defaults(args) if self._action.with_defaults else args

    def accepts(self, args):
        return not (self._action.check_args and self._action.check_args(self.filled(args)))


def taking(argument, **whole):
    return {"type": "object", "properties": {"x": argument}, "required": ["x"]} | whole


def test_every_valid_value_of_a_random_schema_is_accepted(tmp_path):
    valid = invalid = 0
    for seed in range(int(os.environ.get("DRAFT_SEEDS", 60))):
        made = RandomSchema(Random(seed))
        draft, tool = Draft(made.schema), jsonschema_rs.validator_for(made.schema, validate_formats=False)
        desk = Desk(draft.policy)
        (tmp_path / "policy.yaml").write_text(draft.text)
        assert disagreements(str(tmp_path / "policy.yaml"), [draft.source]) == [], seed
        for value in (made.value() for _ in range(40)):
            if not tool.is_valid(value):
                invalid += not draft.accepts(value)
            elif jsonschema_rs.validator_for(made.schema, validate_formats=True).is_valid(value):
                valid += 1
                assert desk.propose(act("shop.act", **value)).state == "escalated", (seed, value)
                assert tool.is_valid(json.loads(encode(draft.filled(value)))), (seed, value)
    assert valid > 1_000 and invalid > 200


@pytest.mark.parametrize(
    ("schema", "good", "bad", "comment"),
    [
        (
            taking({"$ref": "#/$defs/Code"}, **{"$defs": {"Code": {"enum": [f"code-{n}" for n in range(500)]}}}),
            "code-499",
            "code-500",
            None,
        ),
        (
            taking({"$ref": "#/$defs/Node"}, **{"$defs": {"Node": NODE}}),
            {"name": "a", "next": {"name": "b", "next": {"name": "c", "next": {"name": "d"}}}},
            {"name": "a", "next": {"name": 7}},
            "what is inside at `next.next`",
        ),
        ({"properties": {"y": {"type": "integer"}, "x": {"$ref": "#/properties/y"}}}, 7, "seven", None),
        ({"$ref": "#/$defs/Args", "$defs": {"Args": taking({"type": "integer"})}}, 7, "seven", None),
        (
            taking({"type": "array", "items": [STRING, {"type": "integer"}]}, **{"$schema": DRAFT_7}),
            ["a", 1],
            [1],
            None,
        ),
        (taking({"type": "integer", "format": "int32", "minimum": 1}), 1, 0, "`format: int32`"),
        (
            taking({"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}, **{"$defs": {"Node": NODE}}),
            None,
            7,
            "inside",
        ),
        (taking({"type": "string", "nullable": True}), None, 7, None),
        (taking({"type": "string", "pattern": "(?=a)", "maxLength": 2}), "ab", "abc", "`pattern`"),
        (taking({"type": "number", "minimum": 0, "exclusiveMinimum": True}), 0.001, 0, None),
        (taking({"type": "object", "$ref": "https://example.com/schema"}), {}, 7, "the reference"),
    ],
)
def test_what_a_policy_can_check_is_checked_and_a_comment_names_the_rest(schema, good, bad, comment):
    draft = Draft(schema)
    assert draft.accepts({"x": good})
    assert not draft.accepts({"x": bad}) and not draft.accepts({"x": good, "z": 1})
    assert comment in draft.text if comment else "Left out" not in draft.text
    assert check_text(draft.text) == []


def test_a_draft_keeps_a_tools_defaults_but_no_secret():
    key = "sk-proj-" + "aB3dE5gH7jK9" * 3
    draft = Draft(
        {
            "properties": {
                "limit": {"type": "integer", "default": 10000},
                "since": {"type": "string", "format": "date", "default": "today"},
                "name": {"type": "string", "default": None},
                "headers": {"type": "object", "default": {"Authorization": f"Bearer {key}"}},
                "db_password": {"type": "string", "default": "hunter2"},
            }
        }
    )
    assert draft.filled({}) == {"limit": 10000, "since": "today"} and draft.accepts({})
    assert key not in draft.text and "hunter2" not in draft.text and "sensitive: [db_password]" in draft.text


def test_types_that_multiply_are_cut_to_fit_a_policy():
    levels = {f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdefgh"}} for n in range(30)}
    draft = Draft(taking({"$ref": "#/$defs/L0", "type": "object"}, **{"$defs": levels | {"L30": STRING}}))
    assert draft.accepts({"x": {"a": {"b": {}}}}) and not draft.accepts({"x": 7})


MAIL = {
    "properties": {
        "to": STRING,
        "recipient": {"anyOf": [STRING, {"type": "array", "items": STRING}]},
        "cc": {"type": ["array", "null"], "items": STRING},
        "bcc": {"type": "array", "items": STRING},
        "address": {"type": "object"},
        "guests": {"type": "array", "items": {"properties": {"name": STRING, "email": STRING}}},
        "image_url": STRING,
    },
    "required": ["to"],
}


def test_a_draft_names_the_targets_and_only_those_whose_expression_cannot_fail():
    text = Draft(MAIL).text
    assert "or a rule: `address`, `guests[].email`." in text and "urls: args.image_url" in text

    desk, anna, stranger = (
        Desk(text.replace("version: 1", "").replace("risk: high", "")),
        "anna@example.com",
        "x@example.net",
    )

    def objections(**args):
        return rules(desk.propose(act("shop.act", **{"to": anna} | args), task=f"Write to {anna}."))

    assert objections() == objections(cc=None, bcc=[], recipient=anna, address={}) == objections(recipient=[anna]) == []
    for args in {"to": stranger}, {"cc": [anna, stranger]}, {"bcc": [stranger]}, {"recipient": stranger}:
        assert objections(**args) == ["action.target"]


def test_a_tagged_unions_defaults_are_filled_in():
    cat, dog = (
        {"properties": {"kind": {"const": kind}, "legs": {"default": 4}}, "required": ["kind"]}
        for kind in ("cat", "dog")
    )
    draft = Draft(taking({"oneOf": [cat, dog], "discriminator": {"propertyName": "kind"}}))
    assert draft.filled({"x": {"kind": "dog"}}) == {"x": {"kind": "dog", "legs": 4}}


def test_a_read_has_no_target_but_a_url_that_it_fetches():
    read = parse_policy(Draft(MAIL, read_only=True).text).action("shop.act")
    assert (read.read_only, read.risk, [target.memory.name for target in read.targets]) == (True, "low", ["urls"])
