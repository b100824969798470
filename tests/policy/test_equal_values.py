"""Two spellings of one value are one value: they share a budget, and get the same reason."""

from decimal import Decimal

import pytest

from tests.support.desk import Desk, act

MAPS = {"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": Decimal("2.0")}, "a": Decimal("1.00")}


@pytest.mark.parametrize(
    ("per", "spellings"),
    [
        ("args.m", MAPS),
        ("'%s'.format([args.m])", MAPS),
        ("args.m.map(key, key).join(',')", MAPS),
        ("args.m.b.filter(key, true)[0]", MAPS),
        ("emails(args.m)", ({"to": "a@x.test", "cc": "b@x.test"}, {"cc": "b@x.test", "to": "a@x.test"})),
        ("'%f %e %d'.format([args.m, args.m, args.m])", (0, Decimal("-0.0"))),
        ("'%s %e'.format([args.m, args.m]) + string(sum([args.m]))", (Decimal("1.5"), Decimal("1.50"))),
        ("string(args.m * 1)", (100, Decimal("1e2"))),
    ],
)
def test_respelling_a_value_does_not_open_a_second_budget(per, spellings):
    desk = Desk(f'actions: {{a: {{}}}}\nbudgets: [{{id: once, limit: 1, per: ["{per}"]}}]')
    assert [desk.propose(act("a", m=value)).state for value in spellings] == ["approved", "blocked"]


def test_a_reason_does_not_depend_on_the_spelling():
    desk = Desk("actions: {a: {}}\nrules: [{id: r, then: block, reason: 'Got ${args.m}.'}]")
    assert {desk.propose(act("a", m=value)).findings[0].reason for value in MAPS} == {"Got {a: 1, b: {c: 2, d: 3}}."}
