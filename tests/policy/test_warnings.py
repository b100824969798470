"""Policies that load, but do not do what their authors expect."""

import pytest

from supervisor_stream.policy import check_policy, load_policy

SEEN = "actions: {a: {remember: {m: args.x}}}\nrules:\n  - {id: r, when: size(memory.m) > 0, then: block}\n"
TWO = "actions: {pay: {args: {amount: number}}, ping: {args: {}}}\n"


@pytest.fixture
def warnings(tmp_path):
    def check(text):
        path = tmp_path / "policy.yaml"
        path.write_text(text)
        load_policy(path)
        return [(found.line, found.code) for found in check_policy(path)]

    return check


def rule(settings):
    return f"rules: [{{id: r, then: block, {settings}}}]\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (rule("when: false"), [(1, "never-fires")]),
        (rule("unless: 2 > 1"), [(1, "never-fires")]),
        (rule("when: args.a>1, unless: (args.a > 1)"), [(1, "never-fires")]),
        ("budgets: [{id: b, limit: 1, cost: 0}]", [(1, "never-fires")]),
        (
            "agents: {'a-*': {scopes: x}, 'b-*': {scopes: y}}\nactions: {pay: {scopes: [x, y]}}\n"
            + rule("action: pay"),
            [(2, "unreachable-action"), (3, "never-fires")],
        ),
        ("actions:\n  'get_*': {}\n  'get_secret*': {risk: high}", [(3, "shadowed-action")]),
        (rule("when: \"'pii.raed' in scopes\"") + "agents: {a: {scopes: pii.read}}", [(1, "unknown-scope")]),
        (rule("when: context.channel == 'chat'"), [(1, "escapable-limit")]),
        (rule("unless: intent == 'test'"), [(1, "escapable-limit")]),
        ("budgets: [{id: b, limit: 1, per: [run], window: 1d}]", [(1, "escapable-limit")]),
        ("budgets: [{id: b, limit: 1, per: [run]}]", [(1, "escapable-limit"), (1, "never-freed")]),
        ("stop: {max_steps: 5}", [(1, "escapable-limit")]),
        (SEEN, [(3, "escapable-limit")]),
        (SEEN + "memory: {m: {per: [agent]}}", [(4, "never-freed")]),
        (
            "vars: {x: 1}\nqueues: {q: {}}\nmemory: {m: {}}",
            [(1, "unused-variable"), (2, "unused-queue"), (3, "unused-memory")],
        ),
        ("actions: {a: {remember: {m: args.x}}}", [(1, "unused-memory")]),
        (rule("queue: default"), [(1, "no-effect")]),
        (rule("reason: 'Costs {args.price}'"), [(1, "no-effect")]),
        (rule("suggest: {x: 1}"), [(1, "no-effect")]),
        (TWO + rule("when: args.amount > 1"), [(2, "missing-argument")]),
        ("default: approve\n" + rule("action: pay"), [(2, "unlisted-action")]),
        ("default: approve\n" + TWO + rule("action: 'drop_*'"), [(3, "unlisted-action")]),
        ("stop: {exempt: [give_up]}", [(1, "unlisted-action")]),
        ("actions: {a: {args: {n: {maximum: 5}}}}", [(1, "untyped-argument")]),
        ("actions: {a: {args: {n: {type: integer, minimum: 1, default: 0}}}}", [(1, "bad-default")]),
        (
            "actions: {a: {args: {o: {type: object, properties: {n: {type: integer, default: x}}}}}}",
            [(1, "bad-default")],
        ),
        ("actions: {a: {args: {pin: {type: string, default: '1234'}}, sensitive: pin}}", [(1, "bad-default")]),
        ("actions: {a: {args: {n: {default: 1}}}}\n" + rule("when: '!has(args.n)'"), [(2, "never-matches")]),
        ("retention: 2d\nundated_retention: 1d", [(2, "no-effect")]),
    ],
)
def test_a_doubtful_policy_loads_with_a_warning(warnings, text, expected):
    assert warnings(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "agents: {'a-*': {scopes: x}, '*-b': {scopes: y}}\nactions: {pay: {scopes: [x, y]}}",
        "actions:\n  'get_secret*': {risk: high}\n  'get_*': {}",
        "actions: {a: {args: {s: {type: string, default: null}}, optional: s}}\n" + rule("when: '!has(args.s)'"),
        "stop: {max_steps: 5}\nbudgets: [{id: b, limit: 99, per: [agent], window: 1h}]",
        SEEN + "memory: {m: {per: [agent], ttl: 1d}}",
        TWO + rule("when: has(args.amount) && args.amount > 1"),
        TWO + rule("when: action == 'pay' && args.amount > 1"),
        rule("reason: 'You said ${intent}, and the cap is ${vars.cap}'") + "vars: {cap: 1}",
    ],
)
def test_a_sound_policy_gets_none(warnings, text):
    assert warnings(text) == []


COMPARED = """\
vars: {ours: [example.com]}  # check: ignore unused-variable
tenants: {acme: {vars: {ours: [Acme.test]}}}
actions:
  pay: {args: {amount: number, currency: {enum: [USD, EUR]}, text: string}}
rules:
  - id: r
    then: block
    when: >-
      """


@pytest.mark.parametrize(
    ("when", "fix"),
    [
        ("'DELETE' in sql(args.text, 'postgres').kinds", "`delete`"),
        ("sql(args.text, 'postgres').tables.exists(t, t in ['orders', 'Salaries'])", "`salaries`"),
        ("'credit_card' in pii(args.text)", "`card`"),
        ("pii(args.text).exists(kind, 'apikey' == kind)", "`api_key`"),
        ("emails(args.text).exists(e, e.domain == '@gmail.com')", "bare name"),
        ("emails(args.text).exists(e, e.domain in vars.ours)", "`acme.test`"),
        ("url(args.text).host == '*.example.com'", "`endsWith`"),
        ("risk == 'hihg'", "`high`"),
        ("action != 'pya'", "`pay`"),
        ("args.amount == '100'", "a number has none"),
        ("args.currency in ['usd', 'EUR']", "`USD`"),
        ("'delete' in sql(args.text, 'postgres').kinds && 'card' in pii(args.text)", None),
        ("args.amount in [0, 7.5] || args.amount == null || args.currency == 'USD' || 'text' in args", None),
        ("['x'].exists(risk, risk == 'x') || url(args.text).path == '/Docs' || url(args.text).host == '::1'", None),
    ],
)
def test_a_comparison_that_can_never_match_is_named_with_its_fix(tmp_path, when, fix):
    (tmp_path / "policy.yaml").write_text(COMPARED + when)

    found = [(each.code, fix in each.fix if fix else each) for each in check_policy(tmp_path / "policy.yaml")]

    assert found == ([("never-matches", True)] if fix else [])


def test_a_comment_accepts_one_warning_on_one_line(warnings):
    assert warnings("""\
budgets:
  - {id: a, limit: 1, per: [run]}  # check: ignore escapable-limit
  # check: ignore escapable-limit, never-freed
  - {id: b, limit: 1, per: [run]}
  - {id: c, limit: 1, per: [run], window: 1d}
""") == [(2, "never-freed"), (5, "escapable-limit")]


def test_errors_and_warnings_come_together_and_no_comment_hides_an_error(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(rule("when: false") + "mdoe: shadow  # check: ignore unknown-key\n")

    assert [(found.severity, found.code) for found in check_policy(path)] == [
        ("warning", "never-fires"),
        ("error", "unknown-key"),
    ]
