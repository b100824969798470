import decimal
from decimal import Decimal
from types import MappingProxyType

import pytest

from supervisor_stream.policy.cel import compile_expression, equal, to_json, type_name
from supervisor_stream.policy.scope import ExpressionError


@pytest.mark.parametrize(
    "source",
    [
        "0.1 + 0.2 == 0.3",
        "7 / 2 == 3.5 && 7 == 7.0 && 7u == 7",
        "['a', 'b'][1.0] == 'b' && {1: 'a'}[1.0] == 'a' && 1.0 in [1]",
        "string(7.0) == '7' && string(5e3) == '5000' && string(0.30) == '0.3' && string(-0.0) == '0'",
        "0.10000000000000000000000001 > 0.1 && 'é😀'.size() * 1.25 == 2.5",
        "9223372036854775807 + 1 == 9223372036854775808.0",
        "-7 % 2 == -1 && 7.5 % 2 == 1.5 && int(-2.9) == -2 && int('7.0') == 7",
        "type(7) == double && type(7.5) == int && type(true) != int",
        "true != 1 && !(true in [1]) && [true] != [1] && !(1 in {true: 'a'}) && size({true: 1, 1: 2}) == 2",
        "{true: 1}.all(key, key == true)",
        "'%.2f, %e, %x, %s'.format([12.5, 1500, 255, {'a': [1]}]) == '12.50, 1.500000e+03, ff, {a: [1]}'",
        "'hello'.substring(1, 5) == 'ello' && 'a b a'.lastIndexOf('a', 3) == 0 && 'É'.lowerAscii() == 'É'",
        r"size('a\x00b') == 3",
        "now == timestamp('2027-01-05T11:00:00+01:00') && now.getDayOfWeek() == 2",
        "now.getHours('America/New_York') == 5 && (now + duration('4320h')).getHours('America/New_York') == 6",
        "'c-1' in memory.seen && memory['seen'] == memory.seen && memory.other == []",
        "[action, agent, tenant, run, risk] == ['refund', 'support-7', 'acme', 'ticket-1', 'low'] && branch == null",
        "[[1, 2], [3]].map(x, x.map(x, x * 2)) == [[2, 4], [6]] && [1].all(args, args == 1)",
        "sum([0.1, 0.2]) == 0.3 && scopes_of('bo') == ['bo.read']",
        "emails('Ana <ana@example.com>').all(e, e.domain == 'example.com')",
        "1 / 0 > 0 || true",
    ],
)
def test_it_holds_that(desk, source):
    assert desk.value(source) is True


def test_a_bool_in_the_arguments_is_never_a_number(desk):
    assert desk.value("args.amount == 1 || args.amount in [1] || 1 in [args.amount]", amount=True) is False
    assert desk.value("args.flag == true", flag=1) is False
    assert desk.error("args.amount > 0", amount=True) == "cannot compare args.amount (true) with the number 0"
    assert desk.error("args.amount + 1", amount=True) == "`+` cannot take args.amount (true) and the number 1"
    assert "not a position in a list" in desk.error("['a', 'b'][args.at]", at=True)


def test_a_number_in_quotes_is_unequal_to_the_number_and_cannot_be_ordered(desk):
    assert desk.value("args.amount == 5", amount="5") is False
    assert desk.value("double(args.amount) == 5", amount="5") is True
    assert desk.error("args.amount > vars.limit", amount="5") == (
        "cannot compare args.amount (the string '5') with vars.limit (the number 1000)"
    )


@pytest.mark.parametrize("text", ["NaN", "Infinity", "AMOUNT_HERE", "", " 5", "1_0", "٥", "1e999999"])
def test_b4_text_that_is_not_a_plain_number_does_not_convert(desk, text):
    assert "is not a number" in desk.error("double(args.amount)", amount=text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("args.amount > 5", "args.amount is absent"),
        ("!(args.order.total > 5)", "args.order.total is absent"),
        ("args.none.total", "args.none is null, so it has no field total"),
        ("args.none < 5", "cannot compare args.none (null) with the number 5"),
        ("args.items[-1]", "args.items[-1] is absent: the size of the list is 2"),
        ("args.items[0.5]", "0.5 is not a whole number"),
        ("5 / args.items[0]", "5 / args.items[0]: division by zero"),
        ("args.items[1] * 1e400 * 10", "args.items[1] * 1" + "0" * 62 + "…: a number is outside the range of"),
        ("args.items[1] && true", "args.items[1] is the number 1, not true or false"),
        ("args.none.exists(x, true)", "args.none is null, not a list or a map"),
        ("args.none.matches('a')", "`matches` cannot take args.none (null)"),
        ("'a' in args.none", "args.none is null, not a list or a map"),
    ],
)
def test_p1_an_error_names_its_cause(desk, source, message):
    assert desk.error(source, order={}, none=None, items=[0, 1]).startswith(message)


def test_an_error_is_set_aside_only_when_the_other_side_decides(desk):
    assert desk.value("args.gone > 5 || args.ok", ok=True) is True
    assert desk.value("args.gone > 5 && args.ok", ok=False) is False
    assert desk.error("args.gone > 5 || args.ok", ok=False) == "args.gone is absent"
    assert desk.value("args.items.exists(x, x.price > 5)", items=[{}, {"price": 9}]) is True
    assert desk.error("args.items.exists(x, x.price > 5)", items=[{}, {"price": 1}]) == "x.price is absent"


def test_an_optional_argument_that_was_left_out_is_not_had(desk):
    assert desk.value("has(args.ticket)", ticket=None) is False
    assert desk.value("has(args.ticket)", ticket=0) is True
    assert desk.value("has(args.order.note)", order={"note": None}) is True


def test_another_librarys_decimal_settings_change_nothing(desk):
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP):
        assert desk.value("-args.a + 0.01", a=Decimal("1234.56")) == Decimal("-1234.55")


def test_any_mapping_will_do_as_a_map(desk):
    assert desk.value("args.order == {'a': 1} && args.order.a == 1", order=MappingProxyType({"a": 1})) is True


def test_an_unforeseen_failure_is_still_an_expression_error(desk):
    scope = desk.scope()
    scope.memory = lambda name: 1 // 0
    with pytest.raises(ExpressionError, match="could not be evaluated"):
        compile_expression("memory.seen == [] || true").evaluate(scope)


def test_values_become_json_with_one_spelling_for_each_number(desk):
    value = desk.value(
        "[args.a, args.b, now, duration('1m30s'), b'hi', {'k': null}]", a=Decimal("7.0"), b=Decimal(".50")
    )
    assert repr(to_json(value)) == repr([7, Decimal("0.5"), "2027-01-05T10:00:00Z", "90s", "aGk=", {"k": None}])
    for source in ("{1: 2}", "type(1)"):
        with pytest.raises(ExpressionError, match="cannot be written as JSON"):
            to_json(desk.value(source))


def test_equality_and_type_names_keep_bools_apart_from_numbers():
    assert equal({"a": [1]}, {"a": [Decimal("1.0")]})
    assert not equal({"a": [1]}, {"a": [True]})
    assert [type_name(value) for value in (True, 1, Decimal(1), None)] == ["bool", "number", "number", "null"]


def test_seen_shows_what_was_read_and_leaves_out_what_is_absent(desk):
    expression = compile_expression("args.body == args.gone.x || args.to[0] in memory.seen")
    seen = expression.seen(desk.scope(body="x" * 5000, to=list(range(100))))
    assert seen == {
        "args.body": "x" * 199 + "…",
        "args.to": [*range(20), "… 80 more"],
        "memory.seen": ["c-1", "c-2"],
    }
