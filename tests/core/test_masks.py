"""Secrets reach the agent and the tool whole, and are in no other record."""

import json
from decimal import Decimal
from urllib.parse import quote

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from tests.core.test_catchup import VAULT, restore
from tests.support.desk import Desk, act, rules

KEY = "sk-ant-" + "Zq7" * 12
PASSWORD = 'tr0ub4dor "&" 3'
POLICY = """
actions:
  login: {sensitive: [password, pin], remember_result: {said: result}}
  send: {targets: {people: args.to}}
  wipe: {risk: high}
  echo: {remember: {texts: args.text}}
  customer: {mask: [card], remember_result: {cards: result.text}}
rules:
  - {id: keys, action: send, when: "'api_key' in pii(args)", then: block, reason: "No: ${args.body}"}
  - {id: again, action: echo, when: args.text in memory.texts, then: block, reason: "Again: ${memory.texts}"}
  - {id: token, action: wipe, when: "has(context.token) && !context.token.startsWith('sk-')", then: block}
budgets:
  - {id: each, action: login, per: [args.user], limit: 2}
"""


@pytest.fixture
def desk():
    return Desk(POLICY, vault=VAULT)


def leaks(desk, *secrets):
    copies = [out.value for out in desk.outputs if out.topic not in (topics.APPROVED, topics.REPLIES)]
    copies += desk.changelog
    return [copy for copy in copies for secret in secrets if encode(secret).strip(b'"') in copy]


def test_a_key_in_a_refused_call_is_masked_everywhere_and_whole_for_the_agent(desk):
    reply = desk.propose(act("send", to=KEY, body=f"use\n{KEY}"), intent=KEY, context={KEY: [KEY]}, task=KEY)
    assert (rules(reply), reply.reason.count(KEY)) == (["keys"], 1)
    assert "[api_key:" in desk.log[topics.BLOCKED][-1].actions[0].args["body"]
    assert (leaks(desk, KEY[:20]), desk.audit[-1].masked) == ([], True)


def test_a_key_survives_a_review_a_restart_and_an_edit_and_rules_still_see_it(desk):
    held = desk.propose(act("wipe", header=f"Bearer {KEY}", disk="a"), context={"token": KEY})
    desk.restart()
    shown = desk.escalations(held)[-1].actions[0].args
    desk.review(held, actions=[act("wipe", **shown | {"disk": "b"})], comment=f"Not {KEY} again")
    assert desk.grants(held)[0].args == {"header": f"Bearer {KEY}", "disk": "b"}
    desk.report(held, "failed", error=f"{KEY} is revoked")
    desk.restart()
    assert desk.ask("status", held).results[0].error == f"{KEY} is revoked"
    assert leaks(desk, KEY) == []


def test_a_mask_never_reaches_a_tool(desk):
    held = desk.propose(act("wipe", header=KEY, disk="a"))
    mask = desk.escalations(held)[-1].actions[0].args["header"]
    assert "never reaches a tool" in desk.review(held, actions=[act("wipe", header=mask, disk=mask)]).reason
    assert rules(desk.propose(act("echo", text=f"use {mask}"))) == ["action.args"]
    assert desk.log[topics.APPROVED] == []


@pytest.mark.parametrize(
    "result",
    [
        f"bad password {PASSWORD}!",
        {PASSWORD: [json.dumps(PASSWORD)]},
        quote(PASSWORD),
        [4821, "pin=4821", Decimal("1.5")],
    ],
)
@pytest.mark.parametrize("late", [False, True])
def test_an_echo_of_a_sensitive_value_is_masked(desk, result, late):
    call = desk.propose(act("login", user="u", password=PASSWORD, pin=4821), intent=f"Try {PASSWORD}")
    if late:
        desk.wait(minutes=20)
    for _ in range(2):
        desk.report(call, "succeeded", result=result, error=PASSWORD)
    assert desk.ask("status", call).result == result
    assert leaks(desk, "tr0ub4dor", "pin=4821", "[4821") == []


def test_a_secret_that_is_cut_short_is_masked_too(desk):
    call = desk.propose(act("login", user="u", password=PASSWORD))
    desk.report(call, "failed", error=f"It refused {PASSWORD[:10]}…")
    assert leaks(desk, "tr0ub4dor") == []


def test_a_result_is_masked_whole_where_the_sensitive_values_were_lost(desk):
    call = desk.propose(act("login", user="u", password=PASSWORD))
    restore(desk, {})
    desk.report(call, "succeeded", result={"said": PASSWORD})
    assert (desk.reply(call).result, leaks(desk, "tr0ub4dor")) == ({"said": PASSWORD}, [])


def test_an_open_plan_whose_key_audit_lacks_is_blocked_by_a_restore(desk):
    held = desk.propose(act("wipe", header=KEY))
    restore(desk, {})
    assert rules(desk.reply(held)) == ["restore"]


@pytest.mark.parametrize("restored", [False, True])
def test_a_memory_keeps_a_secret_for_rules_alone(desk, restored):
    desk.propose(act("echo", text=KEY), run="r")
    if restored:
        restore(desk, {})
    assert rules(desk.propose(act("echo", text=KEY), run="r")) == ["again"]
    assert leaks(desk, KEY) == []


def test_a_copy_of_a_masked_proposal_is_the_same_proposal(desk):
    proposal = desk.proposal(act("echo", text=KEY))
    desk.send(topics.PROPOSALS, proposal)
    assert desk.send(topics.PROPOSALS, proposal).repeated
    assert rules(desk.send(topics.PROPOSALS, proposal | {"actions": [act("echo", text=KEY + "x")]})) == [
        "input.id_reused"
    ]


@pytest.mark.parametrize("passwords", [["a", "alice-smith", "smith"], ["alice-smith", "b", "alice"]])
def test_a_budget_does_not_start_again_when_part_of_its_key_is_called_sensitive(desk, passwords):
    states = [desk.propose(act("login", user="alice-smith", password=each)).state for each in passwords]
    assert states == ["approved", "approved", "blocked"]


def test_a_field_named_with_a_key_is_not_quoted_by_its_refusal(desk):
    desk.propose({"name": "echo", KEY: 1})
    assert leaks(desk, KEY) == []


def test_mask_hides_its_kinds_from_the_agent_and_not_from_rules(desk):
    call = desk.propose(act("customer"), run="r")
    record = desk.report(call, "succeeded", result={"text": "card 4111 1111 1111 1111 on file"})
    assert desk.reply(call).result == {"text": "card [card] on file"}
    assert record.remembered[0].values == ["card 4111 1111 1111 1111 on file"]


def test_a_masked_result_that_cannot_be_remembered_is_not_quoted_to_the_agent():
    desk = Desk("""
    actions:
      customer: {mask: [card], remember_result: {seen: timestamp(result.text)}}
      write: {}
    rules: [{id: after, action: write, when: size(memory.seen) > 0, then: escalate}]
    """)
    desk.report(desk.propose(act("customer"), run="r"), "succeeded", result={"text": "4111 1111 1111 1111"})
    reply = desk.propose(act("write"), run="r")
    assert (reply.state, "could not be remembered" in reply.reason) == ("blocked", True)
    assert b"4111" not in encode(reply)


def test_text_that_spells_a_mask_is_never_taken_for_the_secret(desk):
    """An agent knows the hash from its reply. Restored, 5,000 such masks of a long secret would fill the memory."""
    spelt = f"[sensitive:{VAULT.hash('acme', PASSWORD)}]"
    call = desk.propose(act("login", user="u", password=PASSWORD))
    desk.report(call, "succeeded", result=f"{PASSWORD} {spelt}")
    desk.restart()
    assert desk.ask("status", call).result == f"{PASSWORD} {spelt}"


@pytest.mark.parametrize("dots", ["…", "..."])
def test_a_secret_that_was_cut_short_is_masked_however_many_cuts_come_first(desk, dots):
    call = desk.propose(act("login", user="u", password=PASSWORD))
    said = f"row{dots} " * 300 + f"tr0ub4 {PASSWORD[:9]}{dots}"
    desk.report(call, "failed", error=said)
    assert (desk.reply(call).results[0].error, leaks(desk, PASSWORD[:9])) == (said, [])


def test_a_search_that_would_take_long_masks_everything_instead(desk):
    wheel = "".join(map(chr, range(0x4E00, 0x4E00 + 40)))
    overlapping = [(wheel * 2)[start : start + length] for start in range(40) for length in range(8, 40)]
    call = desk.propose(act("login", user="u", password=overlapping))
    record = desk.report(call, "succeeded", result=["plain", wheel * 1_000])
    assert (b"plain" in bytes(record.input), leaks(desk, wheel[:8])) == (False, [])
    assert desk.reply(call).result == ["plain", wheel * 1_000]
