"""Work goes on from the state that the release left in the changelog."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.signatures import sign_input
from tests.compatibility.samples import PREFIX, SAMPLES, UpgradedDesk, approval, first_about, recorded, restored
from tests.support.desk import act, rules

SPENT, HELD = Decimal("140.25"), 80


@pytest.fixture
def desk():
    return UpgradedDesk()


def earlier(id):
    return SimpleNamespace(id=id, tenant="acme", agent="support-7")


def status(desk, id):
    return desk.ask("status", earlier(id), created_at=desk.time())


def refund(customer, amount):
    return act("refund", customer=customer, amount=amount)


@pytest.mark.parametrize("partition", [0, 1])
def test_the_checkpoint_counts_every_entry_and_stands_after_every_input(partition):
    state = restored(recorded(topics.CHANGELOG, partition))

    assert state.checkpoint.keys == len(state.data) > 0
    assert all(state.checkpoint.offsets[topic] > recorded(topic, partition)[-1].offset for topic in topics.INPUTS)


def test_each_proposal_is_where_it_was(desk):
    states = {"paid": "succeeded", "unsure": "unknown", "large": "escalated", "running": "approved"}

    assert {id: status(desk, id).state for id in states} == states
    assert status(desk, "paid").result == {"done": True}
    assert rules(status(desk, "loop-2")) == ["stop.max_repeats"]


def test_a_resend_is_recognised_and_runs_nothing_again(desk):
    for id in ("paid", "unsure", "secret", "running"):
        assert desk.resend(topics.PROPOSALS, id).repeated

    assert desk.log[topics.APPROVED] == []
    assert desk.budget("refunds") == (SPENT, HELD)


def test_spend_holds_and_an_adjustment_still_set_what_is_free(desk):
    assert all(desk.propose(refund(f"new-{n}", 200)).state == "approved" for n in range(4))

    assert rules(desk.propose(refund("last", Decimal("79.76")))) == ["refunds"]
    assert desk.propose(refund("last", Decimal("79.75"))).state == "approved"


def test_an_escalation_is_approved_by_the_digest_that_its_reviewer_was_shown(desk):
    assert desk.command("review", **approval("large", "reviewer")).result == "applied"

    assert [grant.args for grant in desk.grants(earlier("large"))] == [{"customer": "c-3", "amount": 300}]
    assert desk.budget("refunds") == (SPENT, HELD + 300)


def test_a_vote_still_counts_once_and_the_sensitive_argument_reaches_only_the_grant(desk):
    desk.command("review", **approval("secret", "first-reviewer", "security"))
    assert desk.grants(earlier("secret")) == []

    desk.command("review", **approval("secret", "second-reviewer", "security"))
    (grant,) = desk.grants(earlier("secret"))
    assert grant.args["password"] == "made-up-secret"
    assert [review.by for review in grant.reviews] == ["first-reviewer", "second-reviewer"]
    assert not any(b"made-up-secret" in output.value for output in desk.outputs)


def test_holds_are_settled_and_a_plan_takes_its_next_step(desk):
    key = first_about(topics.APPROVED, "running").json["idempotency_key"]
    desk.report(earlier("running"), "succeeded", idempotency_key=key)
    desk.report(earlier("waiting"), "failed")

    assert desk.budget("refunds") == desk.budget("daily-refunds", "support-7") == (SPENT + 60, 0)
    assert [(grant.step, grant.action.name) for grant in desk.grants(earlier("running"))] == [(1, "look")]


def test_a_new_halt_finds_the_grants_that_are_out(desk):
    assert desk.command("halt", run="busy").live_grants.count == 2


def test_an_unknown_step_waits_to_be_resolved_and_gives_its_cost_back(desk):
    desk.wait(days=40)

    assert desk.command("resolve", proposal="unsure", step=0, status="failed").result == "applied"
    assert desk.budget("refunds") == (SPENT - 40, HELD)


@pytest.mark.parametrize(("tenant", "selector", "agent"), [("acme", "rogue-*", "rogue-1"), ("*", "retired", "retired")])
def test_a_halt_blocks_until_it_is_lifted(desk, tenant, selector, agent):
    assert rules(desk.propose(act("look"), agent=agent)) == ["halt"]

    assert desk.command("resume", tenant=tenant, agent=selector).result == "applied"
    assert desk.propose(act("look"), agent=agent).state == "approved"


def test_a_command_that_is_sent_again_is_not_applied_again(desk):
    desk.command("resume", agent="rogue-*")

    for id in ("vote", "raise", "halt-agent", "halt-everywhere"):
        acknowledgement = desk.resend(topics.COMMANDS, id)
        assert (acknowledgement.repeated, acknowledgement.result) == (True, "applied")
    assert desk.propose(act("look"), agent="rogue-1").state == "approved"


@pytest.mark.parametrize("days", [0, 29])
def test_a_stopped_run_stays_stopped_until_it_is_resumed(desk, days):
    desk.wait(days=days)
    assert rules(desk.propose(act("publish"), run="looping")) == ["stop.max_repeats"]

    desk.command("resume", run="looping")
    assert desk.propose(act("look"), run="looping").state == "approved"


def test_earlier_repeats_count_toward_the_limit(desk):
    assert desk.propose(act("look", page=2), run="repeating").state == "approved"
    desk.restart()

    assert rules(desk.propose(act("look"), run="repeating")) == ["stop.max_repeats"]


def test_a_tenants_memory_keeps_its_values_beside_new_ones(desk):
    assert desk.propose(refund("c-9", 1)).state == "approved"
    desk.restart()

    for customer in ("c-1", "c-5", "c-9"):
        assert rules(desk.propose(refund(customer, 1))) == ["second-refund"]


@pytest.mark.parametrize(
    ("days", "found"), [(0, ["publishing-after-reading"]), (29, ["publishing-after-reading"]), (31, [])]
)
def test_a_runs_memory_lasts_for_its_whole_ttl(desk, days, found):
    desk.wait(days=days)

    assert rules(desk.propose(act("publish"), run="reader")) == found


def test_a_broken_memory_blocks_until_it_is_forgotten(desk):
    letter = act("write_to_owner", to="o-1")
    refusal = desk.propose(letter)
    assert refusal.state == "blocked" and "result.owner is absent" in refusal.reason

    assert desk.command("forget", memory="owners", key=["support-7"]).result == "applied"
    assert desk.propose(letter).state == "revise"


def test_in_the_end_every_timer_fires_and_only_what_is_meant_to_last_is_left(desk):
    desk.wait(days=20_000)

    assert status(desk, "running").state == "unknown"
    assert desk.budget("refunds") == (SPENT + HELD, 0)
    assert not [key for key in desk.stored if key.startswith((b"run\0", b"memory\0", b"command\0"))]


def test_a_revoked_key_is_still_refused_and_a_halt_key_still_halts(desk):
    def signed_with(role, file, topic, value):
        raw = encode(value)
        return desk.send(topic, raw, sign_input(Key.load(role, SAMPLES / file), topic, PREFIX, raw))

    refusal = signed_with("worker", "revoked.key", topics.PROPOSALS, desk.proposal(act("look")))
    assert rules(refusal) == ["identity"] and "revoked" in refusal.reason

    halt = {"id": "stop", "type": "halt", "tenant": "acme", "by": "operator"}
    assert signed_with("halt", "halt.key", topics.COMMANDS, halt).result == "applied"
