"""Whatever earlier state a restore starts from, audit brings it to the live one, or says that it cannot."""

import json
from random import Random

import pytest

from supervisor_stream.core import Vault
from supervisor_stream.core.catchup import CatchUp
from supervisor_stream.core.entries import PARTITION_KEY, POLICY_KEY
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import link
from tests.support.desk import Desk, act, rules

VAULT = Vault(b"secret")
POLICY = """
retention: {retention}
mode: {mode}
actions:
  pay: {{args: {{amount: number, memo: {{type: string, default: none}}}}}}
  look: {{remember: {{customers: args.customer}}, remember_result: {{orders: result.orders}}}}
  post: {{}}
  login: {{sensitive: [password]}}
  order: {{read_only: true}}
  refund:
    targets: {{payees: args.to}}
    facts:
      order: {{action: order, args: {{id: args.order}}}}
      more: {{action: order, args: {{id: facts.order.amount}}, timeout: 5m}}
memory:
  orders: {{per: [agent], ttl: 1h}}
rules:
  - {{id: large, action: pay, when: args.amount > {large}, then: escalate, queue: finance}}
  - {{id: huge, action: pay, when: args.amount > 90, then: escalate, queue: board}}
  - {{id: leak, action: post, when: size(memory.customers) + size(memory.orders) > 0, then: block}}
  - {{id: dear, action: refund, when: facts.more.amount > 7, then: escalate}}
budgets:
  - {{id: per-order, action: refund, per: [args.order], limit: facts.order.amount - 5}}
  - {{id: spend, action: pay, cost: args.amount * {rate}, settle: result.amount, limit: 300, window: 1h}}
stop: {{max_steps: 12, max_repeats: 2, max_refusals: 4}}
queues:
  finance: {{reviewers: ["group:finance"], approvals: {approvals}, timeout: 10m, standing: 1h}}
  board: {{timeout: 20m}}
  default: {{standing: 1h}}
capacity: {{proposals: {cap}}}
"""


def policy(retention="1h", mode="enforce", large=40, rate=1, approvals=1, cap=1000):
    return POLICY.format(retention=retention, mode=mode, large=large, rate=rate, approvals=approvals, cap=cap)


@pytest.fixture
def desk():
    return Desk(policy(), vault=VAULT)


def audit_of(desk):
    return [output.value for output in desk.outputs if output.topic == topics.AUDIT]


def caught_up(snapshot, audit, **options):
    catch_up = CatchUp(dict(snapshot), partition=0, partitions=1, vault=VAULT, **options)
    for value in audit:
        catch_up.add(value)
    catch_up.conclude()
    return catch_up


def restore(desk, snapshot, audit=None, survivors=None, **details):
    """The desk goes on from the restored state."""
    catch_up = caught_up(snapshot, audit_of(desk) if audit is None else audit, sha256=details.get("sha256"))
    desk.engine = catch_up.reopen(desk.now_ms, "Restored.", {"note": "import"} | details, survivors=survivors)
    desk.stored = dict(desk.engine.state.data)
    desk.wait()
    return catch_up


def comparable(data):
    """Less what a restore changes on purpose, and a budget's `limit`, which is only for showing."""
    found = {key: json.loads(value) for key, value in data.items() if key != PARTITION_KEY}
    for moved_by_any_reload in ("forgotten_before_ms", "shorter_retention", "written_ms"):
        found[POLICY_KEY].pop(moved_by_any_reload, None)
    return {key: {k: v for k, v in entry.items() if k not in ("limit", "sealed")} for key, entry in found.items()}


def live_a_little(desk, random, sent):
    def action():
        pay = act("pay", amount=random.choice([5, 20, 50, 60, 95]))
        refund = act("refund", order=random.choice("xy"), to=random.choice(["ana@example.com", "bo@example.com"]))
        look = act("look", customer=random.choice("abc"))
        return random.choice([pay, pay, pay, look, act("post"), refund, refund, act("order")])

    def recent(topic):
        return random.choice(desk.log[topic][-4:]) if desk.log[topic] else None

    def propose():
        dated = {"created_at": desk.time(seconds=random.choice([0, 0, 30, -7200]))} if random.random() < 0.6 else {}
        actions = [action() for _ in range(random.choice([1, 1, 2, 3]))]
        if random.random() < 0.1:
            actions = [act("login", password=str(random.random()))]
        dated |= random.choice([{}, {"task": "Refund ana@example.com."}]) | random.choice([{}, {"reply_to": 0}])
        sent.append(desk.proposal(*actions, run=random.choice([None, f"r{len(sent) // 20}"]), **dated))
        desk.send(topics.PROPOSALS, sent[-1])

    def resend():
        desk.send(topics.PROPOSALS, random.choice(sent) | random.choice([{}, {"created_at": desk.time()}]))

    def report():
        if grant := recent(topics.APPROVED):
            status = random.choice(["succeeded"] * 5 + ["failed", "unknown", "expired"])
            result = random.choice([None, "done", {"amount": 7, "orders": [random.random()]}, "x" * 5_000])
            if grant.fact:
                result = random.choice([{"amount": 7}] * 4 + [{"amount": 8}] * 4 + [None])
            desk.report(grant, status, step=grant.step, result=result, fact=grant.fact)

    def review():
        if shown := recent(topics.ESCALATIONS):
            edit = {"actions": [act("pay", amount=random.choice([45, 99]))]} if random.random() < 0.3 else {}
            if random.random() < 0.2:
                edit["standing"] = {"for": "30m", "calls": 2}
            decision = random.choice(["approve"] * 6 + ["reject", "revise"])
            desk.review(shown, decision, by=random.choice(["ana", "bo", "cy"]), **edit)

    def operate():
        selector = random.choice([{"action": "post"}, {"tenant": "ac*", "action": "look"}, {"action": "order"}])
        grant = recent(topics.APPROVED)
        kind, fields = random.choice(
            [
                ("halt", selector),
                ("resume", selector),
                ("resume", {"run": f"r{len(sent) // 20}"}),
                ("adjust", {"budget": "spend", "amount": 50, "until": desk.time(minutes=30)}),
                ("adjust", {"budget": "spend", "remove": random.choice(desk.audit[-50:]).command or "none"}),
                ("withdraw", {"proposal": grant.id if grant else "none"}),
                ("forget", {"memory": "orders", "key": ["support-7"]}),
                ("resolve", {"proposal": grant.id if grant else "none", "step": 0, "status": "succeeded"}),
            ]
        )
        desk.command(kind, **fields)

    def cancel():
        desk.ask("cancel", recent(topics.REPLIES))

    def reload():
        drawn = [["5m", "1h"], ["enforce"] * 4 + ["shadow"], [10, 40], [1, 2], [1, 2], [15, 1000, 1000]]
        desk.load(policy(*map(random.choice, drawn)), desk.now_ms)

    def wait():
        desk.wait(seconds=random.choice([1] * 20 + [200, 900, 90_000]), timers=random.random() < 0.8)

    moves = {propose: 10, resend: 2, report: 16, review: 6, operate: 4, cancel: 1, reload: 1, wait: 6}
    (random.choices(list(moves), list(moves.values()))[0] if sent else propose)()


@pytest.mark.parametrize("seed", range(12))
def test_catching_up_from_any_earlier_state_gives_the_live_one(desk, seed):
    random, sent, snapshots = Random(seed), [], [{}]
    for step in range(400):
        live_a_little(desk, random, sent)
        if step % 130 == 129:
            snapshots.append(dict(desk.stored))
    for snapshot in snapshots:
        catch_up = caught_up(snapshot, audit_of(desk))
        engine = catch_up.reopen(desk.now_ms, "Restored.", {})
        assert catch_up.doubt is None
        assert comparable(engine.state.data) == comparable(desk.stored)


def rewritten(audit, change):
    """The chain as another release would have written it."""
    values, prev = [], json.loads(audit[0])["prev"]
    for value in audit:
        values.append(json.dumps(change(json.loads(value)) | {"prev": prev}).encode())
        prev = link(values[-1])
    return values


def test_what_happened_wins_over_what_the_input_would_get_now(desk):
    desk.report(desk.propose(act("pay", amount=30)), "succeeded", result={"amount": 25})
    desk.propose(act("look", customer="real"), run="r")

    def masked(record):
        for action in record["input"].get("actions", []):
            action["args"] = dict.fromkeys(action["args"], "[mask]")
        if "result" in record["input"]:
            record["input"]["result"] = "[mask]"
        return record

    restore(desk, {}, rewritten(audit_of(desk), masked))
    assert desk.budget("spend") == (25, 0)
    assert b'"value":"real"' in desk.stored[b"memory\0acme\0customers\0run\0r"]


def test_audit_that_lists_no_remembered_values_still_gives_the_memories(desk):
    desk.report(desk.propose(act("look", customer="a"), run="r"), "succeeded", result={"orders": [1, 2]})
    before = comparable(desk.stored)
    restore(desk, {}, rewritten(audit_of(desk), lambda record: record | {"remembered": []}))
    assert comparable(desk.stored) == before


def test_a_granted_step_with_a_sensitive_value_is_settled_and_only_what_needs_a_lost_value_is_blocked(desk):
    login = act("login", password="hunter2")
    sealed_before = desk.propose(act("pay", amount=50), login)
    snapshot = dict(desk.stored)
    out, later = desk.propose(login, act("pay", amount=5)), desk.propose(act("pay", amount=10), login)
    waiting = desk.propose(act("pay", amount=50), login)
    assert restore(desk, snapshot).blocked == 2

    assert (rules(desk.reply(waiting)), desk.reply(waiting).forgotten) == (["restore"], False)
    for plan in (out, later):
        desk.report(plan, "succeeded", idempotency_key=desk.grants(plan)[0].idempotency_key)
    assert (desk.reply(later).state, len(desk.grants(out)), desk.budget("spend")) == ("blocked", 2, (10, 5))
    desk.review(sealed_before)
    desk.report(sealed_before, "succeeded")
    assert desk.grants(sealed_before)[1].args == {"password": "hunter2"}


def test_what_survives_of_a_changelog_gives_back_its_sensitive_values(desk):
    waiting = desk.propose(act("login", password="hunter2"), act("pay", amount=50))
    restore(desk, {}, survivors={key: value for key, value in desk.stored.items() if key != POLICY_KEY})
    desk.review(waiting)
    assert desk.grants(waiting)[0].args == {"password": "hunter2"}


@pytest.mark.parametrize(
    ("keep", "why"),
    [
        (lambda audit: audit[4:], "does not reach back"),
        (lambda audit: audit[:2] + audit[4:], "breaks off after its record 1"),
        (lambda audit: [*audit[:2], b"junk", *audit[4:]], "is altered"),
    ],
)
def test_a_gap_halts_the_partition_and_its_escalation_is_not_approved_twice(desk, keep, why):
    waiting = desk.propose(act("pay", amount=50))
    snapshot = dict(desk.stored)
    desk.review(waiting)
    desk.report(waiting, "succeeded")
    desk.report(desk.propose(act("pay", amount=5)), "succeeded")
    desk.wait(seconds=1)
    desk.propose(act("pay", amount=1))
    sent_before = desk.now_ms
    desk.wait(seconds=1)
    restore(desk, snapshot, keep(audit_of(desk)))

    refusal = desk.propose(act("post"))
    assert rules(refusal) == ["halt"] and why in refusal.reason and "resume --all" in refusal.reason
    assert desk.command("resume", tenant="*", written_ms=sent_before).result == "refused"
    assert desk.command("resume", tenant="*").result == "applied"
    assert desk.review(waiting).result == "refused"
    assert (len(desk.grants(waiting)), desk.reply(waiting).forgotten) == (1, True)
    # Later records tell what was spent in the gap.
    assert desk.budget("spend") == (55, 1)


@pytest.mark.parametrize("audit_reaches", [True, False])
def test_the_halt_of_a_restore_recalls_the_grants_that_are_out(desk, audit_reaches):
    [grant] = desk.grants(desk.propose(act("pay", amount=5)))
    snapshot = dict(desk.stored)
    desk.report(desk.propose(act("pay", amount=1)), "succeeded")
    restore(desk, snapshot, audit_of(desk) if audit_reaches else audit_of(desk)[-1:])
    assert [recall.recalled for recall in desk.recalls] == ([] if audit_reaches else [[grant.idempotency_key]])
    assert all(recall.reason.startswith("Halted by a restore") for recall in desk.recalls)
    assert [record.live_grants for record in desk.audit if record.kind == "note"] == [None]


def test_a_record_that_does_not_fit_the_state_halts_the_partition_and_still_counts(desk):
    paid = desk.propose(act("pay", amount=30))
    snapshot = {key: value for key, value in desk.stored.items() if not key.startswith((b"proposal", b"budget"))}
    desk.report(paid, "succeeded")
    assert "record 2 cannot be followed" in restore(desk, snapshot).doubt
    assert desk.budget("spend") == (30, 0)


def test_an_earlier_restore_is_passed_unless_it_brought_in_an_unknown_state(desk):
    first = dict(desk.stored)
    desk.report(desk.propose(act("pay", amount=30)), "succeeded")
    restore(desk, desk.stored, sha256="second")
    desk.report(desk.propose(act("pay", amount=5)), "succeeded")
    assert restore(desk, first, sha256="first").doubt is None
    assert desk.budget("spend") == (35, 0)

    desk.engine.note("Imported as it was.", {"note": "import", "sha256": "third"}, desk.now_ms)
    desk.wait()
    assert "another export was imported" in restore(desk, first, sha256="first").doubt


def test_the_export_that_was_moved_to_a_deployment_can_restore_it_later(desk):
    desk.report(desk.propose(act("pay", amount=30)), "succeeded")
    export, desk.outputs = dict(desk.stored), []
    desk.wait(seconds=1)
    move = CatchUp(dict(export), partition=0, partitions=1, vault=VAULT)
    desk.engine = move.reopen(desk.now_ms, "Moved.", {"note": "import", "sha256": "e", "moved": True})
    desk.report(desk.propose(act("pay", amount=5)), "succeeded")

    assert "a state that was there before" in caught_up({}, audit_of(desk)).doubt
    assert restore(desk, export, sha256="e").doubt is None
    assert desk.budget("spend") == (35, 0)
