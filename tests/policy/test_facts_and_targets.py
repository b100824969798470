"""What the core is told about `task`, `targets`, `facts` and `mask`, and what their author is told of a mistake."""

import pytest

from supervisor_stream.policy import PolicyError, parse_policy
from supervisor_stream.policy.loader import check_text
from supervisor_stream.policy.targets import obvious_target

SHOP = """\
actions:
  get_order: {read_only: true, args: {id: string, view: {enum: [short, full], default: short}}}
  get_customer: {read_only: true}
  cancel: {}
  refund:
    facts:
      order: {action: get_order, args: {id: args.order}}
      customer: {action: get_customer, args: {id: facts.order.customer}, timeout: 5s}
"""


def only_mistake(text):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text)
    (mistake,) = caught.value.diagnostics
    return mistake


def test_facts_keep_their_order_and_know_what_they_need():
    order, customer = parse_policy(SHOP).action("refund").facts
    assert (order.name, order.action, order.timeout_ms, order.needs) == ("order", "get_order", 10_000, set())
    assert (customer.name, customer.timeout_ms, customer.needs) == ("customer", 5000, {"order"})


def test_rules_and_budgets_know_the_facts_that_they_read_also_in_a_reason_or_through_let():
    policy = parse_policy(f"""{SHOP}
let: {{total: facts.order.total}}
rules: [{{id: r, action: refund, then: block, reason: "${{facts['customer'].name}}"}}]
budgets: [{{id: b, action: refund, limit: let.total}}]
""")
    assert (policy.rules["r"].facts, policy.budgets["b"].facts) == ({"customer"}, {"order"})


@pytest.mark.parametrize(
    ("enforced", "in_shadow", "shadows"),
    [
        ("true", "facts.customer.banned", [True, True]),
        ("facts.order.late", "facts.customer.banned", [False, True]),
        ("facts.customer.banned", "facts.order.late", [False, False]),
        ("true", "facts.order.late", [False, False]),
    ],
)
def test_a_fact_is_in_shadow_only_if_all_that_needs_it_is(enforced, in_shadow, shadows):
    policy = parse_policy(f"""{SHOP}
rules:
  - {{id: real, action: refund, when: "{enforced}", then: block}}
  - {{id: trial, action: refund, when: "{in_shadow}", then: block, mode: shadow}}
""")
    assert [fact.shadow for fact in policy.action("refund").facts] == shadows


@pytest.mark.parametrize(
    ("old", "new", "line", "code", "fix"),
    [
        ("args.order}", "facts.order.id}", 7, "cyclic-fact", "from `args`"),
        ("args.order}", "facts.customer.last}", 7, "cyclic-fact", "from `args`"),
        ("facts.order.customer", "facts.ordre.customer", 8, "unknown-fact", "change it to `order`"),
        ("facts.order.customer", "'facts[args.which]'", 8, "bad-expression", "`facts.NAME`"),
        ("action: get_order", "action: get_ordre", 7, "unknown-action", "change it to `get_order`"),
        ("action: get_customer", "action: cancel", 8, "not-read-only", "add `read_only: true` to `cancel`"),
        ("action: get_customer, ", "", 8, "missing-key", "`action: get_order`"),
        ("{read_only: true}", "{read_only: true, targets: {ids: args.id}}", 8, "bad-fact", "take `targets` out"),
        ("{id: args.order}", "{idd: args.order}", 7, "unknown-argument", "change it to `id`"),
        ("{id: args.order}", "{}", 7, "missing-argument", "`id: args.id`"),
        ("{id: args.order}", "{id: args.order, view: \"'long'\"}", 7, "bad-value", "that action's `args`"),
        ("  refund:\n", "  refund:\n    sensitive: [order]\n", 8, "sensitive-argument", "do without it"),
        ("  refund:\n", "  refund:\n    remember: {m: facts.order.id}\n", 6, "bad-expression", "use `args`"),
        ("cancel: {}", "cancel: {read_only: yes}", 4, "bad-value", "`true` or `false`"),
        ("cancel: {}", "cancel: {sensitive_result: [card]}", 4, "unknown-key", "change it to `mask`"),
        ("cancel: {}", "cancel: {mask: [cards]}", 4, "bad-value", "change it to `card`"),
        ("cancel: {}", "cancel: {targets: {to: args.a == args.b}}", 4, "bad-expression", "`args.recipient`"),
        ("cancel: {}", "cancel: {targets: {to: args.a}, remember: {'to:approved': args.a}}", 4, "bad-name", "another"),
    ],
)
def test_a_mistake_in_an_action_has_its_line_and_fix(old, new, line, code, fix):
    mistake = only_mistake(SHOP.replace(old, new))
    assert (mistake.line, mistake.code) == (line, code)
    assert fix in mistake.fix


@pytest.mark.parametrize(
    ("added", "code", "fix"),
    [
        ("rules: [{id: r, when: facts.order.late, then: block}]", "unknown-fact", "narrow `action`"),
        ("rules: [{id: r, action: cancel, when: facts.order.late, then: block}]", "unknown-fact", "declare it"),
        (
            "rules: [{id: r, action: 'ref*', when: facts.order.late, then: block}]\ndefault: approve",
            "unknown-fact",
            "narrow `action`",
        ),
        ("rules: [{id: fact.order, then: block}]", "reserved-id", "another id"),
        ("budgets: [{id: b, action: refund, limit: 1, settle: facts.order.total}]", "bad-expression", "`result`"),
        ("memory: {m: {per: facts.order.id}}", "bad-expression", "`args`"),
    ],
)
def test_a_fact_cannot_be_read_where_it_may_be_missing(added, code, fix):
    mistake = only_mistake(SHOP + added)
    assert (mistake.line, mistake.code) == (9, code)
    assert fix in mistake.fix


def test_a_fact_that_reads_a_later_one_is_told_to_swap_with_it():
    text = SHOP.replace("facts.order.customer", "args.customer").replace("args.order", "facts.customer.last")
    assert only_mistake(text).fix == "move `customer` above `order`"


def test_an_action_has_at_most_sixteen_facts():
    more = [f"      f{number}: {{action: get_customer}}\n" for number in range(15)]
    assert len(parse_policy(SHOP + "".join(more[1:])).action("refund").facts) == 16
    assert "over the limit of 16" in only_mistake(SHOP + "".join(more)).message


def test_a_target_needs_no_declared_memory_and_gets_a_companion_for_approvals():
    policy = parse_policy("actions: {pay: {targets: {payees: args.to}}}")
    (target,) = policy.action("pay").targets
    assert target.memory.from_task
    assert policy.memories == {"payees": target.memory, "payees:approved": target.memory.approved}
    assert policy.memories_read == {"payees", "payees:approved"}
    assert policy.tracks_runs


def test_approvals_are_kept_like_their_memory_and_no_expression_reads_them():
    text = "actions: {pay: {targets: {payees: args.to}}}\nmemory: {payees: {per: agent, ttl: 1d, from_task: false}}\n"
    payees = parse_policy(text).memories["payees"]
    assert (payees.from_task, payees.approved.per, payees.approved.ttl_ms) == (False, payees.per, 86_400_000)
    reading = "rules: [{id: r, when: \"1 in memory['payees:approved']\", then: block}]"
    assert only_mistake(text + reading).code == "unknown-memory"


def test_the_task_is_kept_only_for_actions_that_need_it():
    policy = parse_policy("""
actions:
  plain: {read_only: true}
  targeted: {targets: {to: args.to}}
  ruled: {}
  explained: {}
  remembering: {remember: {asked: task}}
  keyed: {remember: {by_task: args.id}}
  reading_keyed: {}
  looking_up: {facts: {f: {action: plain, args: {text: task}}}}
memory: {by_task: {per: task}}
rules:
  - {id: a, action: ruled, when: task == '', then: block}
  - {id: b, action: explained, then: escalate, reason: "${task}"}
  - {id: c, action: reading_keyed, when: 1 in memory.by_task, then: block}
""")
    assert [name for name in policy.action_names if not policy.action(name).reads_task] == ["plain"]


def test_a_policy_that_uses_these_words_as_its_own_names_means_what_it_says():
    policy = parse_policy("""
vars: {task: 1, facts: 2}
let: {task: vars.task}
actions: {a: {remember: {task: args.task, facts: args.facts, "facts:approved": 1}}}
rules:
  - id: fact.order
    when: memory.task.exists(task, memory.facts.exists(facts, facts.order == task + let.task + vars.facts))
    then: block
""")
    assert not policy.action("a").reads_task
    assert policy.rules["fact.order"].facts == set()


def test_mask_lists_kinds_of_personal_data():
    assert parse_policy("actions: {a: {mask: [card, ssn]}}").action("a").mask == {"card", "ssn"}


def warnings(text):
    parse_policy(text)
    return [(found.line, found.code) for found in check_text(text) if found.code != "escapable-limit"]


@pytest.mark.parametrize(
    ("argument", "schema", "memory"),
    [
        ("to", {"type": "string"}, "recipients"),
        ("toRecipients", {"type": "array"}, "recipients"),
        ("user_email", {}, "recipients"),
        ("who", {"anyOf": [{"type": "array", "items": {"format": "email"}}, {"type": "null"}]}, "recipients"),
        ("destination_account_id", {"type": "integer"}, "accounts"),
        ("IBAN", {}, "accounts"),
        ("callbackUrl", {}, "urls"),
        ("shipping_address", {}, "addresses"),
        ("channel_id", {}, "channels"),
        ("to", {"type": "string", "format": "date"}, None),
        ("to", {"type": "integer"}, None),
        ("channel", {"enum": ["sms", "mail"]}, None),
        ("send_email", {"type": "boolean"}, None),
        ("from_account", {}, None),
        ("email_id", {}, None),
        ("email_body", {}, None),
        ("convert_to", {}, None),
    ],
)
def test_an_obvious_target_is_told_by_its_name_or_schema(argument, schema, memory):
    assert obvious_target(argument, schema) == memory


@pytest.mark.parametrize(
    ("setting", "rest", "is_warned"),
    [
        ("", "", True),
        ("", "budgets: [{id: b, limit: 5, per: args.iban, window: 1d}]", True),
        ("", "rules: [{id: r, when: args.iban == 'x', then: block, mode: shadow}]", True),
        ("", "rules: [{id: r, when: args.amount > 5, then: block, reason: '${args.iban}'}]", True),
        ("", "rules: [{id: r, when: args.iban != 'x', then: block}]", False),
        ("", "rules: [{id: r, then: escalate}]", False),
        ("targets: {payees: args.iban}", "", False),
        ("risk: high", "", False),
        ("read_only: true", "", False),
    ],
)
def test_an_obvious_target_that_nothing_checks_is_warned_of(setting, rest, is_warned):
    text = f"actions:\n  pay:\n    args: {{iban: string, amount: number}}\n    {setting}\n{rest}"
    assert warnings(text) == [(3, "unchecked-target")] * is_warned


def test_a_url_is_a_target_even_if_it_is_only_fetched():
    (found,) = check_text("actions: {fetch: {read_only: true, args: {url: string}}}")
    assert found.fix == "add `targets: {urls: args.url}`, or a rule about it"


@pytest.mark.parametrize(
    ("feeding", "is_warned"),
    [
        ("remember: {payees: args.iban}", True),
        ("remember_result: {payees: 'result.ok ? args.iban : null'}", True),
        ("remember: {drafts: args.iban, payees: memory.drafts}", True),
        ("remember: {payees: args.other}, targets: {payees: args.iban}", True),
        ("remember: {payees: args.iban}, targets: {payees: args.iban}", False),
        ("remember: {payees: args.iban}, risk: high", False),
        ("remember_result: {payees: 'result.map(p, p.kind == args.kind, p.iban)'}", False),
        ("remember_result: {payees: 'args.own ? result : []'}", False),
    ],
)
def test_a_memory_with_which_the_model_vouches_for_itself_is_warned_of(feeding, is_warned):
    text = f"actions:\n  pay: {{targets: {{payees: args.to}}}}\n  add_payee: {{{feeding}}}"
    assert warnings(text) == [(3, "self-vouching")] * is_warned


def test_a_fact_that_nothing_reads_is_warned_of_and_a_look_up_needs_no_scope():
    assert warnings(SHOP.replace("{read_only: true}", "{read_only: true, scopes: nobody}")) == [(8, "unused-fact")]


def test_from_task_on_a_memory_that_is_no_target_is_warned_of():
    text = "actions: {a: {remember: {m: 1}}}\nrules: [{id: r, when: 1 in memory.m, then: block}]\n"
    assert warnings(text + "memory: {m: {from_task: false}}") == [(3, "no-effect")]
