"""Generated expressions give the same answer here as in the reference CEL evaluator, or fail in both.

The reference has 64-bit integers where we have one decimal type, so numbers here are whole, and a quotient is
truncated with `int(…)`, which changes nothing for the reference.
"""

import random
from decimal import Decimal
from fractions import Fraction

import pytest
from cel_expr_python import cel
from cel_expr_python.ext import ext_strings

from supervisor_stream.policy.cel import CompileError, compile_expression, equal
from supervisor_stream.policy.scope import ExpressionError

FAILS = "<fails>"
ARGS = {
    "n": 7,
    "zero": 0,
    "one": 1,
    "minus": -3,
    "yes": True,
    "no": False,
    "s": "Hello, wörld",
    "digits": "42",
    "empty": "",
    "numbers": [3, 1, 0, 1],
    "words": ["a", "bc", "", "a"],
    "mixed": [1, "a", True, None, [1]],
    "map": {"a": 1, "b": 0},
    "deep": {"none": None, "list": [1, 2], "map": {"a": 1, "b": 0}},
}
LEAVES = {
    "B": ["true", "false", "args.yes", "args.no", "has(args.n)", "has(args.gone)", "has(args.deep.none)"],
    "N": ["0", "1", "2", "5", "-1", "args.n", "args.zero", "args.one", "args.minus", "args['map'].a"],
    "S": ["''", "'a'", "'l'", "', '", "' a b '", "'-12'", "'true'", "'é😀'", "args.s", "args.digits", "args.empty"],
    "L": ["[]", "[1, 2]", "args.numbers", "args.deep.list"],
    "W": ["['a', 'l']", "args.words"],
    "M": ["{'a': 1, 'b': 0}", "args.map", "args.deep.map"],
    "T": ["timestamp('2027-01-05T10:00:00Z')", "timestamp('2024-02-29T23:59:59.25-08:00')", "timestamp(0)"],
    "D": ["duration('90s')", "duration('1h30m')", "duration('-1.5h')", "duration('2400h')", "duration('1250ms')"],
}
# No map of several keys stands in for a list: the reference walks it in an order that changes from run to run.
ANYTHING = [f"args.{name}" for name in ARGS if name not in ("map", "deep")]
ANYTHING += ["args.gone", "args.deep.none", "args.n.x", "args.numbers[9]", "dyn({'a': 1})"]
GETTERS = ["FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek", "DayOfYear", "Hours", "Minutes", "Seconds"]
# `#K` is an expression of kind K, and `#x` is a bool about the macro's variable.
FORMS = {
    "B": [
        *("#B && #B", "#B || #B", "#B && #B || #B", "!#B", "#B ? #B : #B"),
        *(f"dyn(#B) {op} #B" for op in ("<", ">=", "==", "!=")),
        *(f"#{kind} {op} #{kind}" for kind in "NSTD" for op in ("<", "<=", ">", ">=", "==", "!=")),
        *(
            "#L == #L",
            "#M != #M",
            "#W == #W",
            "#N in #L",
            "#S in #W",
            "#S in #M",
            "#B in args.mixed",
            "#L in args.mixed",
        ),
        *("#S.contains(#S)", "#S.startsWith(#S)", "#S.endsWith(#S)", "#S.matches('^[a-z]*$')", "#S.matches(#S)"),
        *(f"#{kind}.{macro}(x, #x)" for kind in "LLM" for macro in ("all", "exists", "exists_one")),
        *("args.mixed.exists(x, #x)", "args.mixed.all(x, #x)", "has(#M.a)", "bool(dyn(#S))", "type(#S) == string"),
    ],
    "N": [
        *("#N + #N", "#N - #N", "#N * #N", "#N % #N", "int(#N / #N)", "-#N", "#B ? #N : #N", "#N - #N - #N"),
        *(
            "size(#S)",
            "#L.size()",
            "size(#M)",
            "size(bytes(#S))",
            "#L[#N]",
            "#M[#S]",
            "#M.b",
            "int(dyn(string(#S)))",
            "int(#T)",
        ),
        *("#S.indexOf(#S)", "#S.lastIndexOf(#S)", "#D.getHours()", "#D.getMinutes()", "#D.getSeconds()"),
        *(f"#T.get{name}({zone})" for name in GETTERS for zone in ("", "'America/New_York'", "'+05:30'")),
        *("#T.getMilliseconds()", "#D.getMilliseconds()"),
    ],
    "S": [
        *("#S + #S", "#B ? #S : #S", "string(#N)", "string(#B)", "string(#T)", "string(bytes(#S))", "#W[#N]"),
        *("#S.lowerAscii()", "#S.upperAscii()", "#S.trim()", "#S.reverse()", "#S.charAt(#N)", "strings.quote(#S)"),
        # The reference wrongly refuses a substring that ends exactly where the text does.
        *("#S.substring(#N)", "(args.s + #S).substring(#N, 5)"),
        *("string(#D)", "#S.replace(#S, #S)", "#S.replace(#S, #S, #N)"),
        *("#W.join()", "#W.join(#S)", "'%s and %d%%'.format([#S, #N])", "'%s'.format([#L])"),
    ],
    "L": ["[#N, #N]", "#L + #L", "#L.filter(x, #x)", "#L.map(x, x * #N)", "#L.map(x, #x, x + 1)"],
    "W": ["[#S]", "#W + #W", "#S.split(#S)", "#S.split(#S, #N)", "#W.map(x, x + #S)"],
    "M": ["{#S: #N}", "{'key': #N, #S: #N}"],
    "T": ["#T + #D", "#D + #T", "#T - #D"],
    "D": ["#D + #D", "#D - #D", "#T - #T"],
    "x": ["x > #N", "x == #N", "x != #S", "2 % x == 0", "x in #L", "x < #N || #B", "#L.exists(y, y > x)"],
}


def generate(rng, kind, depth):
    if kind != "x":
        if rng.random() < 0.04:
            return rng.choice(ANYTHING)
        if depth <= 0 or rng.random() < 0.2:
            return f"({rng.choice(LEAVES[kind])})"
    first, *holes = rng.choice(FORMS[kind]).split("#")
    return "(" + first + "".join(generate(rng, hole[0], depth - 1) + hole[1:] for hole in holes) + ")"


def ours(source, scope):
    try:
        return compile_expression(source).evaluate(scope)
    except (CompileError, ExpressionError):
        return FAILS


@pytest.fixture(scope="module")
def reference():
    env = cel.NewEnv(variables={"args": cel.Type.DYN}, extensions=[ext_strings.ExtStrings()])

    def evaluate(source):
        answer = env.compile(source, disable_check=True).eval(data={"args": ARGS})
        return FAILS if answer.type() == cel.Type.ERROR else answer.plain_value()

    return evaluate


@pytest.mark.parametrize("seed", range(4))
def test_closures_agree_with_the_reference_evaluator(desk, reference, seed):
    rng = random.Random(seed)
    failures = 0
    for _ in range(750):
        source = generate(rng, rng.choice("BBBNNSSLW"), depth=rng.randint(1, 4))
        expected, actual = reference(source), ours(source, desk.scope(**ARGS))
        assert equal(actual, expected), f"{source} gave {actual!r}, not {expected!r}"
        failures += expected == FAILS
    assert 50 < failures < 375, "the generator should reach both values and errors"


def with_points(value):
    """The same data as a model might also send it: 7.0 for 7."""
    if isinstance(value, dict):
        return {key: with_points(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_points(item) for item in value]
    return Decimal(f"{value}.0") if type(value) is int else value


def test_seven_behaves_as_seven_point_zero_everywhere(desk):
    rng = random.Random(7)
    for _ in range(600):
        source = generate(rng, rng.choice("BNSL"), depth=3)
        assert equal(ours(source, desk.scope(**with_points(ARGS))), ours(source, desk.scope(**ARGS))), source


def test_the_canonical_spelling_means_the_same_and_is_its_own_canonical_spelling(desk):
    rng = random.Random(11)
    for _ in range(600):
        source = generate(rng, rng.choice("BNSL"), depth=3)
        try:
            canonical = compile_expression(source).canonical
        except CompileError:
            continue
        assert compile_expression(canonical).canonical == canonical
        assert equal(ours(canonical, desk.scope(**ARGS)), ours(source, desk.scope(**ARGS))), source


def test_arithmetic_on_money_agrees_with_exact_fractions(desk):
    rng = random.Random(3)
    for _ in range(300):
        a, b, c = (Decimal(rng.randint(-(10**9), 10**9)).scaleb(-rng.randint(0, 4)) for _ in range(3))
        answer = desk.value(f"args.a * args.b - ({c:f}) + args.a / 8", a=a, b=b)
        assert Fraction(answer) == Fraction(a) * Fraction(b) - Fraction(c) + Fraction(a) / 8
