"""Rules see the value that the tool will use, whether or not the agent sent it."""

from copy import deepcopy

import pytest

from supervisor_stream.policy import parse_policy
from tests.support.desk import Desk, act, rules

PAGE = "{type: object, properties: {size: {type: integer, default: 50}, after: {type: [string, null], default: null}}}"
KINDS = [f"{{properties: {{kind: {{const: {kind}}}, n: {{default: {n}}}}}}}" for kind, n in (("a", 1), ("b", 2))]
ABSENT = object()


def action(schema):
    return parse_policy(f"actions: {{a: {{args: {{x: {schema}}}, optional: x}}}}").action("a")


def test_a_rule_fires_on_the_default_of_an_argument_that_was_left_out():
    desk = Desk("""
        actions:
          search: {args: {limit: {type: integer, default: 10000}, page: {type: integer, default: 1}}, optional: [limit]}
        rules:
          - {id: too-many, when: has(args.limit) && args.limit > 100, then: block}
    """)
    assert rules(desk.propose(act("search"))) == rules(desk.propose(act("search", limit=None))) == ["too-many"]
    assert desk.grants(desk.propose(act("search", limit=5)))[0].args == {"limit": 5, "page": 1}


@pytest.mark.parametrize(
    ("schema", "sent", "filled"),
    [
        ("{default: false}", None, False),
        ("{type: integer, default: 5}", 0, 0),
        ("{type: [integer, null], default: 5}", ABSENT, 5),
        ("{type: [integer, null], default: 5}", None, None),
        ("{anyOf: [{type: integer, default: 5}, {type: 'null'}]}", None, None),
        ("{anyOf: [{type: integer, default: 5}, {type: 'null'}]}", ABSENT, 5),
        ("{$ref: '#/$defs/n', $defs: {n: {minimum: 0, default: 5}}}", None, 5),
        ("{$ref: '#/$defs/n', default: 6, $defs: {n: {default: 5}}}", ABSENT, 6),
        ("{type: [string, null], default: null}", ABSENT, None),
        (PAGE, ABSENT, ABSENT),
        (PAGE, {}, {"size": 50}),
        (PAGE, "text", "text"),
        (f"{{allOf: [{PAGE}], default: {{}}}}", ABSENT, {"size": 50}),
        (f"{{items: {{$ref: '#/$defs/p'}}, $defs: {{p: {PAGE}}}}}", [{"size": 1}, {}], [{"size": 1}, {"size": 50}]),
        (f"{{prefixItems: [any], items: {PAGE}}}", [{}, {}], [{}, {"size": 50}]),
        (f"{{properties: {{a: any}}, additionalProperties: {PAGE}}}", {"a": {}, "b": {}}, {"a": {}, "b": {"size": 50}}),
        (f"{{patternProperties: {{^b: {PAGE}}}}}", {"a": {}, "b": {}}, {"a": {}, "b": {"size": 50}}),
        (f"{{oneOf: [{', '.join(KINDS)}]}}", {"kind": "b"}, {"kind": "b", "n": 2}),
        (f"{{if: {{required: [a]}}, else: {PAGE}}}", {}, {"size": 50}),
    ],
    ids=lambda value: "absent" if value is ABSENT else str(value)[:30],
)
def test_a_default_is_filled_in_wherever_the_schema_puts_it(schema, sent, filled):
    args = {} if sent is ABSENT else {"x": sent}
    untouched, fill = deepcopy(args), action(schema).with_defaults

    once = fill(args)

    assert once == ({} if filled is ABSENT else {"x": filled})
    assert args == untouched and fill(once) is once


def test_a_null_default_that_the_type_does_not_allow_means_that_there_is_none():
    assert action("{type: string, default: null}").with_defaults is None


def test_one_call_cannot_change_the_default_of_the_next():
    fill = action("{default: [[1]]}").with_defaults
    fill({})["x"][0].append(2)
    assert fill({}) == {"x": [[1]]}


def test_a_default_that_its_schema_refuses_never_reaches_the_tool():
    desk = Desk("actions: {a: {args: {x: {type: integer, minimum: 1, default: 0}}, optional: x}}")
    assert rules(desk.propose(act("a"))) == ["action.args"]


def test_defaults_cannot_blow_up_a_long_list():
    desk = Desk(f"actions: {{a: {{args: {{x: {{type: array, items: {PAGE}}}}}}}}}")
    assert desk.propose(act("a", x=[{}] * 1_000)).state == "approved"
    assert "65,536 bytes of default values" in desk.propose(act("a", x=[{}] * 50_000)).reason
