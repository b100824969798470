"""The policy in force, as the real core stores it, and what each person may read of it."""

import pytest

from supervisor_stream.console import policies
from supervisor_stream.console.access import Access, Assignment, RoleReach
from supervisor_stream.console.policy_text import text_for
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from tests.console.operating.story import POLICY
from tests.console.test_views import ACCESS, message, new_console
from tests.support.desk import Desk
from tests.support.tools import ROOT

ACME = Access([Assignment(who=["*"], role="viewer", tenants=["acme"])]).person("bo", [])


def console_with(*desks):
    console = new_console()
    console._ledger.loaded, console.state.partitions = True, len(desks)
    for partition, desk in enumerate(desks):
        console.state.apply(partition, [message(value, key) for key, value in desk.stored.items()])
        console.ledger.apply(partition, [message(one.value) for one in desk.outputs if one.topic == topics.AUDIT])
    return console


def test_a_partition_with_another_policy_is_named_and_others_settings_stay_out_of_the_difference():
    desks, home = [Desk(parse_policy(POLICY)) for _ in range(3)], topics.home_partition("acme", 3)
    behind = (home + 1) % 3
    for desk in desks[:behind] + desks[behind + 1 :]:
        desk.wait(hours=1)
        desk.load(parse_policy(POLICY.replace("1772", "1774").replace("900}", "950}")))
    desks[home].engine.note_not_loaded("policy.yaml:5: foreign-tenant is misspelt", desks[home].now_ms)
    desks[home].wait()
    desks[home].restart()
    console = console_with(*desks)

    whole, own = (policies.in_force(console, person, None, None) for person in (ACCESS.person("ana", []), ACME))

    assert ([other.partitions for other in whole.others], whole.since) == ([[behind]], desks[home].time())
    assert (whole.previous, "1774" in "".join(whole.difference)) == (whole.others[0].hash, True)
    assert [(one.partitions, "misspelt" in one.errors) for one in whole.not_loaded] == [([home], True)]
    assert (own.others, own.not_loaded[0].errors) == ([], None)
    assert [line.split() for line in own.difference if line[0] in "+-"] == [
        ["-", "vars:", "{automatic:", "900}"],
        ["+", "vars:", "{automatic:", "950}"],
    ]


def test_another_tenant_is_left_out_however_the_policy_names_it():
    text = """
version: 1
vars: {vip: [acme, globex], boss: globex, limits: {acme: 1.5, globex: 666}, usual: 12}
let: {special: "tenant == 'globex'", very: let.special && true}
tenants:
  globex: {vars: &shared {usual: 13}}   # globex pays late
  initech: {vars: {usual: 666}}
  acme: {vars: *shared}
actions: {pay: {remember: {seen: "tenant == 'globex' ? 666 : args.to"}}}
rules:
  - {id: through-let, when: let.very && args.amount > 666, then: block}
  - {id: in-reason, when: args.amount > 1, then: block, reason: "Call ${tenant == 'globex' ? 666 : 1}"}
  - {id: own, when: "tenant == 'acme' && args.amount > vars['limits'][tenant]", then: block}
  - {id: tables, when: tenant in vars.vip || tenant == vars.boss, then: block, reason: "Not for a tenant's 'guests'"}
  - {id: plain, when: "args.tenant == 'x' && args.amount > vars.usual", then: block}
"""
    parse_policy(text)

    shown = text_for(text, (RoleReach("acme", "*"),))

    assert not any(word in shown.text for word in ("globex", "initech", "666"))
    assert [name for section, name in shown.lines if section == "rules" and name] == ["own", "tables", "plain"]
    assert "acme: 1.5" in shown.text and "usual: 13" in shown.text


@pytest.mark.parametrize("path", ["banking", "llm-spend", "support-refunds"])
def test_a_real_policy_keeps_every_rule_for_a_narrowed_reader_and_each_is_found_on_its_lines(path):
    policy = parse_policy((ROOT / f"examples/policies/{path}.yaml").read_text())
    for reach in (RoleReach("*", "*"), RoleReach("acme", "*")):
        shown = text_for(policy.text, (reach,))
        lines = shown.text.split("\n")
        for section, ids in (("rules", policy.rules), ("budgets", policy.budgets)):
            for name in ids:
                own = "\n".join(lines[number - 1] for number in shown.lines[section, name])
                assert f"id: {name}" in own and own.count("- id: ") <= 1
        assert parse_policy(shown.text).rules.keys() == policy.rules.keys()
