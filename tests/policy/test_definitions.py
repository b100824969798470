"""`let` stands for its expression, wherever expressions go."""

import textwrap

import pytest

from supervisor_stream.policy import PolicyError, check_policy, parse_policy
from tests.support.desk import Desk, act


def mistakes(text):
    with pytest.raises(PolicyError) as raised:
        parse_policy(textwrap.dedent(text).lstrip())
    return [(found.line, found.code, found.fix) for found in raised.value.diagnostics]


def test_a_definition_works_in_conditions_reasons_suggestions_budgets_and_memory():
    desk = Desk("""
        let:
          net: args.amount + args.fee // a comment must not swallow what follows
          doubled: let.net * 2
          most: 50
          amount: args.amount
        actions:
          pay: {remember: {paid: let.net}}
        rules:
          - id: large
            when: let.doubled > 100 && 'let.most' != "}"
            then: revise
            suggest: {amount: let.most - args.fee}
            reason: "Don't let.most pass: ${{'a': let.doubled}.a}, after ${memory.paid}; let.net."
        budgets:
          - {id: total, cost: let.amount, per: [let.most], limit: let.most + 20, then: revise}
    """)
    assert desk.propose(act("pay", amount=10, fee=1), run="r").state == "approved"
    reply = desk.propose(act("pay", amount=59, fee=1), run="r")
    assert reply.reason == "Don't let.most pass: 120, after 11; let.net."
    assert reply.suggestion.actions[0].args["amount"] == 49
    assert desk.budget("total", 50) == (0, 10)


def test_naming_a_budgets_key_does_not_change_its_shape():
    plain = parse_policy("budgets: [{id: b, per: [agent], limit: 1}]")
    named = parse_policy("let: {who: agent}\nbudgets: [{id: b, per: [let.who], limit: 1}]")
    assert plain.budgets["b"].shape == named.budgets["b"].shape


def test_a_variable_is_never_expanded():
    policy = parse_policy("let: {a: '1'}\nvars: &v {x: let.a}\nactions: {pay: {remember: *v}}")
    assert policy.vars_of("acme") == {"x": "let.a"}


def test_each_mistake_is_reported_once_where_it_is():
    assert mistakes("""
        let:
          broken: args.amount and 1
          itself: let.itself
          total: args.amount
        rules:
          - {id: a, when: let.broken, then: block}
          - {id: b, when: let.totl > 1, then: block}
    """) == [
        (2, "bad-expression", "write `&&` for `and`"),
        (3, "unknown-variable", "define it under `let`, above any definition that uses it"),
        (7, "unknown-variable", "change it to `total`"),
    ]


def test_checks_see_through_a_definition():
    text = """
        let: {secret: args.pin}
        actions: {login: {sensitive: [pin]}}
        rules: [{id: a, when: let.secret == '0000', then: block}]
    """
    assert [code for _, code, _ in mistakes(text)] == ["sensitive-argument"]


def test_an_unused_definition_is_a_warning(tmp_path):
    (tmp_path / "p.yaml").write_text("let: {spare: agent}")
    assert [found.code for found in check_policy(tmp_path / "p.yaml")] == ["unused-variable"]


@pytest.mark.parametrize("uses", [2, 1000])
def test_definitions_that_multiply_are_refused_at_a_limit(uses):
    lines = [f"  a{n + 1}: '[{', '.join([f'let.a{n}'] * uses)}]'" for n in range(40)]
    with pytest.raises(PolicyError, match="limit of"):
        parse_policy("let:\n  a0: agent\n" + "\n".join(lines))
