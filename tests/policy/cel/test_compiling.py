from decimal import Decimal

import pytest

from supervisor_stream.policy.cel import CompileError, compile_expression, compile_template
from tests.support.manual import each_example


@pytest.mark.parametrize(
    ("source", "message", "fix"),
    [
        ("agnet == 'a'", "no variable is named `agnet`", "change it to `agent`"),
        ("amount > 5", "no variable is named `amount`", "write `args.amount`"),
        ("args.a == True", "no variable is named `True`", "change it to `true`"),
        ("args.to.all(x, true) && x", "no variable is named `x`", "args.x"),
        ("result.amount", "not known until the action has run", "`settle`"),
        ("size(memory)", "only be read by name", "memory.NAME"),
        ("memory[args.name]", "only be read by name", "memory.NAME"),
        ("has(memory.seen)", "only be read by name", "memory.NAME"),
        ("args.a.startswith('x')", "no function is named `startswith`", "change it to `startsWith`"),
        ("len(args.a)", "no function is named `len`", "write `size(x)`"),
        ("email(args.to)", "no function is named `email`", "change it to `emails`"),
        ("args.a.sum()", "is a function, not a method", "sum(x)"),
        ("now()", "is a variable, not a function", "parentheses"),
        ("args.a.all(i, v, true)", "takes a name and an expression", "list.all(x"),
        ("sql(args.query)", "`sql` takes 2 or 3 arguments, not 1", "'postgres'"),
        ("args.a.contains()", "`contains` takes 1 argument, not 0", None),
        ("sql(args.query, 'postgres').readonly", "has no field `readonly`", "change it to `read_only`"),
        ("emails(args.to).exists(e, e.domian == 'a')", "has no field `domian`", "change it to `domain`"),
        ("emails(args.to).filter(e, true)[0].domian", "has no field `domian`", "change it to `domain`"),
        ("emails(args.to).domain", "is a list", ".exists("),
        ("'a@example.com' in emails(args.to)", "are maps", "x.address"),
        ("sql(args.query, 'postgers').read_only", "postgers", None),
        ("agent == 5", "cannot compare `agent`, a string, with `5`, a number", "convert"),
        ("now > '2027-01-05'", "cannot compare `now`, a timestamp", "timestamp("),
        ("1 < args.a < 5", "chains two comparisons", "a < b && b < c"),
        ("'x' in agent", "not in a string", "contains"),
        ("scopes.contains('x')", "`contains` cannot take `scopes` (a list)", "item in list"),
        ("args.a.matches('(?=x)')", "is not a usable RE2 pattern", None),
        ("now.getHours('Europe/Pariss')", "is not a time zone", None),
        ("now.getHours('localtime')", "is not a time zone", None),
        ("now - duration('1d') < now", "a day is '24h'", None),
        ("now > timestamp('2027-02-30T00:00:00Z')", "is not a timestamp", None),
        ("1 / 0", "always fails: 1 / 0: division by zero", None),
        ("1e999", "outside the range", None),
        ("Order{id: 1}", "protobuf messages are not supported", "map"),
        ("  ", "is empty", "args.amount"),
        ("args.a == '\0'", "NUL", "remove"),
        ("args.a >", "syntax error at the end", None),
        ("args.a == 'and' and args.b", "syntax error at `and args.b`", "write `&&`"),
        ("args.a not in ['or']", "syntax error", "!(x in list)"),
        ("args.a = 5", "syntax error at `= 5`", "`==`"),
        ("args.a == 'x", "syntax error", "close the quote"),
        ("args.a > 10_000", "syntax error", "without `_`"),
        (r"args.a.matches('\d+')", "syntax error", "raw string"),
        ("args.?a", "unsupported syntax", "has("),
    ],
)
def test_p2_a_mistake_is_refused_with_its_fix(desk, source, message, fix):
    refusal = desk.refusal(source)
    assert message in refusal.message
    assert refusal.fix is None if fix is None else fix in refusal.fix


def test_a_bad_pattern_logs_nothing(desk, capfd):
    desk.refusal("args.a.matches('(')")
    assert capfd.readouterr().err == ""


def test_result_is_a_variable_once_the_action_has_run(desk):
    scope = desk.scope()
    scope.result = {"amount": 30}
    assert compile_expression("result.amount", with_result=True).evaluate(scope) == 30


def test_the_loader_learns_what_an_expression_reads():
    source = "args.to[0].x == args['a'].b && has(args.c) && memory.seen.all(vars, vars.x == agent)"
    assert compile_expression(source).paths == {
        ("args", "to"),
        ("args", "a", "b"),
        ("args", "c"),
        ("memory", "seen"),
        ("agent",),
    }
    assert compile_expression("(args['amount'])").argument == "amount"
    assert compile_expression("args.amount * 2").argument is None


@pytest.mark.parametrize(
    ("source", "kind", "constant"),
    [
        ("2 * 2.5", "number", (5,)),
        ("null", "null", (None,)),
        ("[1, 2].map(x, x * 2)", "list", ([2, 4],)),
        ("sum([1, 2]) > 2", "bool", (True,)),
        ("scopes_of('a')", "list", None),
        ("args.a * 2", "number", None),
        ("args.a + args.b", None, None),
        ("args.a ? 'x' : agent", "string", None),
    ],
)
def test_kinds_and_constants_are_known_where_they_can_be(source, kind, constant):
    expression = compile_expression(source)
    assert (expression.kind, expression.constant) == (kind, constant)


@pytest.mark.parametrize(
    ("source", "stored"),
    [
        ('( args [ "customer" ] ) // who', "args.customer"),
        ("args['a b'] + \"it's\\n\"", r"args['a b'] + 'it\'s\x0a'"),
        ("(args.a*7.0)+(args.b-(1-args.c))", "args.a * 7 + (args.b - (1 - args.c))"),
        ("args.a&&(args.b&&(args.c||!(args.d)))", "args.a && args.b && (args.c || !args.d)"),
        ("args.l.map(x,(x>1),{'k':[x,]})", "args.l.map(x, x > 1, {'k': [x]})"),
    ],
)
def test_the_canonical_spelling_never_changes_because_it_is_stored(source, stored):
    assert compile_expression(source).canonical == stored


def test_a_reason_shows_numbers_and_lists_as_people_write_them(desk):
    template = compile_template("$${args.a} or ${args.b} to ${args.to}, cc ${args.cc}, at ${now}.")
    scope = desk.scope(a=Decimal("5E+3"), b=Decimal("0.30"), to=["ana", "bo"], cc=[])
    assert template.render(scope) == "$5000 or 0.3 to ana, bo, cc (none), at 2027-01-05T10:00:00Z."
    assert [each.source for each in template.expressions] == ["args.a", "args.b", "args.to", "args.cc", "now"]


def test_a_reason_may_hold_braces_and_quotes(desk):
    template = compile_template(r"""It's {${ {'a': '}'}.a }${"\"}"}${r'\d}'}${'${'}""")
    assert template.render(desk.scope()) == "It's {}\"}\\d}${"


def test_a_part_of_a_reason_that_fails_is_shown_as_written(desk):
    assert (
        compile_template("Over ${ args.gone } by ${agent}").render(desk.scope()) == "Over ${ args.gone } by support-7"
    )


def test_a_long_argument_does_not_crowd_out_the_reason(desk):
    scope = desk.scope(body="x" * 100_000)
    assert compile_template("${args.body} is too long.").render(scope).endswith("x… is too long.")
    assert len(compile_template("${args.body}" * 10).render(scope)) == 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [("${args.a", "never closed"), ("${args.a + '}", "a quote"), ("${}", "is empty"), ("${agnet}", "no variable")],
)
def test_a_broken_reason_is_refused(text, message):
    with pytest.raises(CompileError, match=message):
        compile_template(text)


@each_example("docs/expressions.md", "cel")
def test_the_examples_in_the_manual_compile_and_its_facts_are_true(desk, example):
    for expression in map(compile_expression, example.splitlines()):
        assert expression.kind == "bool"
        assert expression.paths or expression.constant == (True,), expression.source
