"""Declared arguments are checked exactly, and repaired only when there is one thing they can mean."""

import itertools
from decimal import Decimal

import jsonschema_rs
import pytest

from supervisor_stream.policy import parse_policy


def checker(args, more=""):
    return parse_policy(f"actions: {{a: {{args: {args}, {more}}}}}").action("a").check_args


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ("integer", Decimal("7.0"), Decimal("7.000000000000000000001")),
        ("number", 1, True),
        ("boolean", False, 0),
        ("any", [], None),
        ("{type: array, items: {type: object, properties: {k: string}}}", [{"k": "a"}], [{"k": 1}]),
        ("[string, null]", None, 1),
        ("{minimum: 0}", 0, None),
        ("{type: number, multipleOf: 0.1}", Decimal("0.3"), Decimal("0.35")),
        ("{type: number, maximum: 0.3}", Decimal("0.30"), Decimal("0.300000000000000000001")),
        ("{enum: [1, 2]}", Decimal("2.0"), True),
        ("{type: string, format: date}", "2027-02-28", "2027-02-30"),
        ("{type: string, pattern: '^(a+)+$'}", "aaa", "a" * 5000 + "!"),
        ("{type: array, items: {$ref: '#/$defs/n'}, $defs: {n: {type: number}}}", [1], [1, "2"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values_are_checked_exactly(schema, good, bad):
    check = checker(f"{{x: {schema}}}")
    assert check({"x": good}) == []
    assert [problem.argument for problem in check({"x": bad})] == ["x"]


def test_the_fast_path_agrees_with_the_validator():
    values = [-1, 0, 1, 2, Decimal("0.0"), Decimal("0.5"), Decimal("1.0"), True, "1", [], {}, None]
    types = ["number", "integer", "string", "boolean", "array", "object"]
    bounds = [{}, {"minimum": 0}, {"exclusiveMinimum": 0}, {"maximum": 1}, {"exclusiveMaximum": 1, "minimum": 0}]
    for name, bound in itertools.product(types, bounds):
        schema = {"type": name, **bound}
        check = checker({"x": schema})
        assert [not check({"x": v}) for v in values] == [jsonschema_rs.is_valid(schema, v) for v in values], schema


def test_b4_missing_null_mistyped_and_undeclared_arguments_are_each_named():
    check = checker("{a: string, b: number, c: number, d: array}", "optional: [d]")

    assert [(problem.reason, problem.fix) for problem in check({"b": None, "c": "NaN", "d": None, "e": 1})] == [
        ("The argument `a` must be a string, but is missing.", "none"),
        ("The argument `b` must be a number, but is null.", "none"),
        ("The argument `c` must be a number, but is a string.", "none"),
        ("This action has no argument `e`. It takes `a`, `b`, `c`, `d`.", "drop"),
    ]
    assert check({"a": "", "b": 0, "c": 0}) == []
    assert [problem.argument for problem in check({"a": "", "b": 0, "d": []})] == ["c"]


def test_empty_args_declares_that_there_are_none():
    assert checker("{}")({}) == []
    assert [problem.fix for problem in checker("{}")({"x": None})] == ["drop"]


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        ("number", "1100.0", Decimal("1100.0")),
        ("integer", " -12 ", -12),
        ("boolean", "True", True),
        ("string", 42, "42"),
        ("array", "a@example.com", ["a@example.com"]),
        ("{enum: [USD, EUR]}", "usd", "USD"),
        ("array", '["a", "b"]', ["a", "b"]),
        ("object", ' {"Rate": 0.1}', {"Rate": Decimal("0.1")}),
        ("{type: array, items: object}", '{"a": 1}', [{"a": 1}]),
        ("{anyOf: [array, 'null']}", "[]", []),
        ("{anyOf: [integer, 'null']}", "5", 5),
        ("{$ref: '#/$defs/a', $defs: {a: object}}", "{}", {}),
        ("[array, 'null']", "null", None),
    ],
)
def test_b5_a_value_with_one_meaning_is_repaired(schema, sent, meant):
    [problem] = checker(f"{{x: {schema}}}")({"x": sent})
    assert (problem.fix, problem.replacement, type(problem.replacement)) == ("replace", meant, type(meant))


@pytest.mark.parametrize("schema", ["array", "object", "integer", "boolean", "{enum: [a, b]}"])
@pytest.mark.parametrize("sent", ["null", "None"])
def test_null_as_text_means_that_an_optional_argument_is_left_out(schema, sent):
    [problem] = checker(f"{{x: {schema}}}", "optional: [x]")({"x": sent})
    assert (problem.fix, problem.replacement) == ("replace", None)


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *[("number", sent) for sent in ("1,100", "007", "1e9", "Infinity", "9" * 30, "", True)],
        ("integer", "1.5"),
        ("{type: number, maximum: 10}", "11"),
        ("array", "a, b"),
        *[("array", sent) for sent in ("null", '["a"', "['a']", "[1e999]", "[" * 30 + "]" * 30)],
        ("object", '{"a": 1, "a": 2}'),
        ("{type: array, items: integer}", '["a"]'),
        ("[number, array]", "5"),
        ("boolean", "yes"),
    ],
)
def test_any_other_value_is_left_to_the_worker(schema, sent):
    [problem] = checker(f"{{x: {schema}}}")({"x": sent})
    assert problem.fix == "none"


@pytest.mark.parametrize(
    ("schema", "secret"),
    [
        ("number", "4821"),
        ("{type: string, minLength: 12}", "4821"),
        ("{type: object, properties: {a: true}, additionalProperties: false}", {"4821": 1}),
        ("{type: object, additionalProperties: {type: string}}", {"4821": 1}),
        ("{type: object, propertyNames: {maxLength: 1}}", {"4821": 1}),
    ],
)
def test_a_sensitive_value_is_never_quoted_or_repaired(schema, secret):
    [problem] = checker(f"{{pin: {schema}}}", "sensitive: [pin]")({"pin": secret})
    assert "`pin`" in problem.reason
    assert "4821" not in repr(problem)


def test_problems_are_bounded_in_number_and_length():
    problems = checker("{}")({f"{n}{'x' * 1000}": 1 for n in range(100)})
    assert len(problems) == 10
    assert max(len(problem.argument) + len(problem.reason) for problem in problems) < 700


def test_a_large_value_is_refused_without_listing_the_faults_of_every_alternative():
    [problem] = checker("{x: {anyOf: [{type: string}, {type: array, items: {type: string}}]}}")({"x": [1] * 100_000})
    assert problem.reason == "The argument `x` does not fit its schema."


@pytest.mark.parametrize(
    ("schema", "value", "ending"),
    [
        ("{type: string, format: date}", "today", "it must be a date, written YYYY-MM-DD."),
        ("{type: number, exclusiveMinimum: 0}", 0, "it must be more than 0."),
        ("{type: array, items: {type: number, maximum: 0.3}}", [1], "at `0`: it must be at most 0.3."),
        ("{type: string, pattern: '^[A-Z]+$', description: Use capitals.}", "a", '"^[A-Z]+$". Use capitals.'),
        ("{type: string, description: The city.}", None, "but is null. The city."),
    ],
)
def test_a_reason_tells_the_agent_what_would_be_right(schema, value, ending):
    (problem,) = parse_policy(f"actions: {{a: {{args: {{x: {schema}}}}}}}").action("a").check_args({"x": value})
    assert problem.reason.endswith(ending)
