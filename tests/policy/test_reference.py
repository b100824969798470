"""The reference page, the JSON Schema and the loader say the same thing."""

import json
from dataclasses import asdict
from pathlib import Path

import jsonschema_rs
import pytest

from supervisor_stream.policy import PolicyError, check_policy, parse_policy, policy_schema
from supervisor_stream.policy.diagnostics import Report
from supervisor_stream.policy.model import Capacity
from supervisor_stream.policy.yaml_reader import read_yaml
from tests.support.manual import each_example, examples

PAGE = (Path(__file__).parents[2] / "docs" / "policy.md").read_text(encoding="utf-8")


def fits_the_schema(text):
    return jsonschema_rs.is_valid(policy_schema(), read_yaml(text, Report("policy")).plain())


def keys_in(schema):
    if isinstance(schema, dict) and schema.get("additionalProperties") is False:
        yield from schema["properties"].items()
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from keys_in(child)


@each_example("docs/policy.md", "yaml")
def test_each_example_on_the_page_is_clean_and_fits_the_schema(tmp_path, example):
    path = tmp_path / "policy.yaml"
    path.write_text(example, encoding="utf-8")
    assert check_policy(path) == []
    assert fits_the_schema(str(example))


@examples("docs/policy.md", shown="unknown-argument")
def test_a_mistake_is_reported_as_on_the_page(tmp_path, monkeypatch, shown):
    monkeypatch.chdir(tmp_path)
    action = "actions: {issue_credit: {args: {amount: number}}}"
    rule = "rules: [{id: large, action: issue_credit, when: args.amout > 100, then: block}]"
    Path("policy.yaml").write_text(action + "\n" * 18 + rule)
    assert [f"{mistake}\n" for mistake in check_policy(Path("policy.yaml"))] == [shown]


def test_every_key_is_described_in_the_schema_and_on_the_page():
    keys = list(keys_in(policy_schema()))
    assert len(keys) > 50
    assert [name for name, schema in keys if not schema["description"] or f"`{name}`" not in PAGE] == []


def test_every_cap_can_be_set_and_its_default_is_on_the_page():
    defaults = asdict(Capacity())
    assert policy_schema()["properties"]["capacity"]["properties"].keys() == defaults.keys()
    assert [name for name, value in defaults.items() if f"| `{name}` | {value:,} |" not in PAGE] == []


def test_the_schema_is_valid_json_schema_and_refers_to_nothing():
    text = json.dumps(policy_schema())
    jsonschema_rs.meta.validate(json.loads(text))
    assert "$ref" not in text


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "mdoe: shadow",
        "grant_ttl: 30",
        "rules: [{id: r}]",
        "rules: [{id: r, then: approve}]",
        "budgets: [{id: b, limit: -1}]",
        "actions: {a: {args: {x: float}}}",
        "actions: {a: {executor: a b}}",
        "queues: {q: {reviewers: []}}",
    ],
)
def test_an_editor_marks_what_the_loader_refuses(text):
    assert not fits_the_schema(text)
    with pytest.raises(PolicyError):
        parse_policy(text)
