from decimal import Decimal

import pytest

from supervisor_stream.policy.cel import compile_expression, compile_template, to_json
from supervisor_stream.policy.scope import ExpressionError
from supervisor_stream.protocol.limits import MAX_INPUT_BYTES

STEP_LIMIT = "the limit of 200,000 steps"
LARGE = {"items": list(range(5000)), "text": "ab" * 100_000, "words": ["word"] * 5000}
SHARED = "[args.items]" + ".map(x, [x, x, x, x])" * 20


@pytest.mark.parametrize(
    "body",
    [
        "args.items.all(y, y >= 0)",
        "!(-1 in args.items)",
        "!('other' in args.words)",
        "args.items + args.items != []",
        "args.text + args.text != ''",
        "args.text <= args.text",
        "!args.text.contains('c')",
        "args.text.lastIndexOf('c') < 0",
        "args.text.lowerAscii() != ''",
        "args.text.replace('', args.text) != ''",
        "args.text.split('') != []",
        "args.words.join(args.text) != ''",
        "!args.text.matches('(a|b)*a[ab]{20}c')",
        "!'a'.matches('b' + string(x) + args.text.substring(0, 50))",
        "'%s'.format([args.items]) != ''",
    ],
)
def test_work_that_grows_with_the_data_meets_the_step_limit(desk, body):
    assert STEP_LIMIT in desk.error(f"args.items.all(x, {body})", **LARGE)


@pytest.mark.parametrize("start", ["args.text", "args.items"])
def test_repeated_doubling_stops_before_memory_runs_out(desk, start):
    assert STEP_LIMIT in desk.error(f"[{start}]" + ".map(x, x + x + x + x)" * 20, **LARGE)


@pytest.mark.parametrize("around", ["{} || true", "{} && false", "[0, 1].exists(i, i == 1 || {})"])
def test_the_step_limit_is_never_set_aside(desk, around):
    source = around.format("args.items.all(x, args.items.all(y, true))")
    assert STEP_LIMIT in desk.error(source, **LARGE)


def test_a_list_that_holds_itself_a_trillion_times_is_not_walked(desk):
    assert STEP_LIMIT in desk.error(f"{SHARED} == {SHARED}", **LARGE)
    with pytest.raises(ExpressionError, match=f"{2 * MAX_INPUT_BYTES // 1024} KiB"):
        to_json(desk.value(SHARED, **LARGE))
    assert compile_template("${" + SHARED + "}").render(desk.scope(**LARGE)).endswith("…")


def test_a_pattern_that_a_worker_sends_is_paid_for_before_it_is_compiled(desk):
    assert STEP_LIMIT in desk.error("'a'.matches(args.pattern)", pattern="(?i)[" + r"\pL" * 1_300 + "]")


def test_turning_a_value_into_a_key_is_paid_for(desk):
    with pytest.raises(ExpressionError, match=STEP_LIMIT):
        to_json([Decimal("1.5")] * 60_000, desk.scope().spend)


def test_ten_ordinary_rules_can_each_read_the_largest_input(desk):
    scope = desk.scope(**LARGE)
    sources = ["args.text.lowerAscii().contains('password')", r"args.text.matches(r'(?i)\b(secret|api key)\b')"]
    for source in [*sources * 4, "args.items.exists(x, x < 0)", "'other' in args.words"]:
        assert compile_expression(source).evaluate(scope) is False


def test_a_pattern_that_makes_other_engines_backtrack_is_harmless(desk):
    assert desk.value("args.text.matches('^(a+)+$')", text="a" * 50_000 + "!") is False


def test_constants_too_costly_to_work_out_at_load_meet_the_limit_later(desk):
    hundred = str(list(range(100)))
    source = f"{hundred}.all(a, {hundred}.all(b, {hundred}.all(c, a + b + c >= 0)))"
    assert compile_expression(source).constant is None
    assert STEP_LIMIT in desk.error(source)


def test_enormous_numbers_are_errors(desk):
    assert "outside the range" in desk.error("int(args.a)", a=Decimal("1e999999"))
    assert "outside the range" in desk.error("args.a * args.a", a=Decimal("1e-300"))
    assert "outside the range" in desk.error("[args.a]" + ".map(x, x * x)" * 20, a=99)
    assert "thousands of digits" in desk.error("args.a * args.a", a=Decimal("1." + "0" * 100_000))


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        ("1 + " * 100_000 + "1", "limit of 16,384"),
        ("(" * 5000 + "1" + ")" * 5000, "limit of 32 levels"),
        ("args" + ".a" * 5000, "limit of 32 levels"),
        ("true ? 1 : " * 1000 + "1", "limit of 32 levels"),
        (r"args.a.matches(r'\pL{900}')", "limit of 1 MiB"),
        (f"args.a.matches('{'a' * 5000}')", "limit of 4,096 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_huge_or_deep_source_is_refused_naming_the_limit(desk, source, limit):
    assert limit in desk.refusal(source).message


def test_a_long_flat_condition_is_fine(desk):
    assert desk.value(" || ".join(f"args.a == {n}" for n in range(500)), a=499) is True


def test_an_ordinary_pattern_can_read_the_largest_proposal(desk):
    rule = "args.body.matches('(?i)ignore (all )?(previous|prior) instructions') || 'card' in pii(args)"
    assert desk.value(rule, body="It is on its way.\n" * (MAX_INPUT_BYTES // 19)) is False
