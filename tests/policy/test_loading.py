"""What a good policy file means once it is loaded."""

import hashlib
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from supervisor_stream.policy import load_policy, parse_policy
from supervisor_stream.policy.loader import CACHED_NAMES
from supervisor_stream.policy.model import Capacity, Queue, Stop, Window

SHOP = """\
version: 1
vars: {ceiling: 0.10, café: crème}
actions:
  confirm:
    args: {answer: {enum: [yes, no]}}
budgets:
  - id: confirmations
    limit: 10_000
"""


def ids(judges):
    return [judge.id for judge in judges]


def budget(settings):
    return parse_policy(f"budgets: [{{id: b, limit: 1, {settings}}}]").budgets["b"]


def test_a_policy_that_says_nothing_gets_the_safe_defaults():
    policy = parse_policy("actions: {ping: }")

    assert (policy.default, policy.shadow, policy.tracks_runs) == ("block", False, False)
    assert (policy.grant_ttl_ms, policy.retention_ms) == (300_000, 3_600_000)
    assert (policy.stop, policy.capacity) == (Stop(), Capacity())
    assert policy.queues == {"default": Queue("default", (), 1, 86_400_000)}
    ping = policy.action("ping")
    assert (ping.listed, ping.executor, ping.timeout_ms, ping.risk) == (True, "default", 600_000, "low")
    assert ping.check_args is None
    assert not policy.action("pong").listed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_p3_a_file_is_read_as_its_author_meant_however_it_was_saved(tmp_path, encoding, mark, line_end):
    path = tmp_path / "policy.yaml"
    path.write_bytes((mark + SHOP.replace("\n", line_end)).encode(encoding))

    policy = load_policy(path)

    assert policy.text == SHOP
    assert policy.hash == "sha256:" + hashlib.sha256(SHOP.encode()).hexdigest()
    assert policy.vars_of("any") == {"ceiling": Decimal("0.10"), "café": "crème"}
    assert policy.budgets["confirmations"].limit.constant == (10_000,)
    assert policy.action("confirm").check_args({"answer": "no"}) == []
    assert policy.action("confirm").check_args({"answer": False}) != []


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("0.1", Decimal("0.1")),
        ("12345678901234567890.123456789012", Decimal("12345678901234567890.123456789012")),
        ("1_000.50", Decimal("1000.50")),
        ("1e3", Decimal(1000)),
        ("010", 10),
        ("0x1F", 31),
        ("2027-01-05", "2027-01-05"),
        ("09:30", "09:30"),
        ("off", "off"),
        ("'7'", "7"),
        ("!!str 7", "7"),
        ("True", True),
        ("~", None),
        ('"\\ud83d\\ude00"', "😀"),
        ("{404: [a, 1]}", {"404": ["a", 1]}),
    ],
)
def test_values_follow_yaml_1_2_and_are_exact(written, value):
    found = parse_policy(f"vars:\n  x: {written}").vars_of("any")["x"]
    assert (found, type(found)) == (value, type(value))


def test_anchors_and_merges_share_settings_and_the_nearest_wins():
    policy = parse_policy("""
actions:
  refund: &money {executor: payments, timeout: 2m}
  charge: {timeout: 30s, <<: [*money, {executor: other, risk: high}]}
""")
    charge = policy.action("charge")
    assert (charge.executor, charge.timeout_ms, charge.risk) == ("payments", 30_000, "high")


def test_an_action_is_its_exact_name_else_the_first_glob_that_matches():
    policy = parse_policy("""
actions:
  "get_*": {executor: reads}
  "*_secret": {executor: vault}
  get_secret: {executor: exact}
  "v?[x]": {executor: odd}
""")
    names = ["get_secret", "get_a_secret", "put_secret", "GET_a", "v1[x]", "v1x"]
    assert [policy.action(name).executor for name in names] == ["exact", "reads", "vault", "default", "odd", "default"]


def test_a_glob_with_many_stars_does_not_backtrack():
    policy = parse_policy(f'actions: {{"{"*a" * 60}*b": }}')
    assert not policy.action("a" * 250).listed
    assert policy.action("a" * 250 + "b").listed


def test_an_action_holds_only_its_own_rules_once_each_in_file_order():
    policy = parse_policy("""
actions: {refund: , "read_*": }
rules:
  - {id: globbed, action: ["re*", refund], then: block}
  - {id: reads, action: read_order, then: block}
  - {id: everything, then: escalate}
  - {id: refunds, action: refund, then: revise}
budgets:
  - {id: spend, action: refund, limit: 5}
""")
    assert ids(policy.action("refund").rules) == ["globbed", "everything", "refunds"]
    assert ids(policy.action("read_order").rules) == ["globbed", "reads", "everything"]
    assert ids(policy.action("other").rules) == ["everything"]
    assert (ids(policy.action("refund").budgets), ids(policy.action("read_order").budgets)) == (["spend"], [])


def test_a_thousand_actions_each_keep_their_one_rule():
    actions = "".join(f"  a{n}: {{args: {{n: number}}}}\n" for n in range(1000))
    rules = "".join(f"  - {{id: r{n}, action: a{n}, when: args.n > {n}, then: block}}\n" for n in range(1000))
    policy = parse_policy(f"actions:\n{actions}rules:\n{rules}")
    assert all(ids(policy.action(f"a{n}").rules) == [f"r{n}"] for n in range(1000))


def test_names_that_workers_invent_do_not_fill_memory():
    policy = parse_policy("default: approve")
    for n in range(CACHED_NAMES + 10):
        policy.action(f"made-up-{n}")
    assert policy.action.cache_info().currsize == CACHED_NAMES


def test_a_rule_without_a_queue_uses_its_actions_queue():
    policy = parse_policy("""
actions: {wire: {queue: treasury}, ping: }
rules:
  - {id: plain, then: escalate}
  - {id: explicit, then: escalate, queue: default}
queues: {treasury: {reviewers: ["group:treasury"], approvals: 3}}
""")
    assert [rule.queue for rule in policy.action("wire").rules] == ["treasury", "default"]
    assert [rule.queue for rule in policy.action("ping").rules] == ["default", "default"]


def test_scopes_add_up_and_tenants_override_vars():
    policy = parse_policy("""
vars: {limit: 10, unit: USD}
tenants: {big: {vars: {limit: 99}}}
agents:
  "*": {scopes: read}
  "desk-*": {scopes: [read, write]}
  desk-1: {scopes: [admin]}
""")
    assert sorted(policy.scopes_of("desk-1")) == ["admin", "read", "write"]
    assert policy.scopes_of("stranger") == ["read"]
    assert policy.vars_of("big") == {"limit": 99, "unit": "USD"}
    assert policy.vars_of("small") == {"limit": 10, "unit": "USD"}


def test_windows_are_rolling_calendar_or_endless():
    assert budget("window: 90m").window == Window("rolling", 5_400_000)
    assert budget("window: week").window == Window("week", timezone=ZoneInfo("UTC"))
    assert budget("window: day, timezone: Asia/Tokyo").window == Window("day", timezone=ZoneInfo("Asia/Tokyo"))
    assert budget("then: block").window == Window("never")


def test_a_budgets_shape_ignores_spelling_and_nothing_else():
    assert budget("per: [args.a+1], window: 24h").shape == budget("per: '(args.a + 1)', window: 1d").shape
    assert budget("window: day").shape == budget("window: day, timezone: UTC, cost: 2").shape
    different = ["window: 24h", "window: day", "window: day, timezone: Asia/Tokyo", "per: [agent]", "per: []"]
    assert len({budget(settings).shape for settings in different}) == len(different)


def test_the_stored_spelling_of_a_shape_does_not_change():
    assert budget("per: [agent], window: 1h").shape == '{"per": ["agent"], "window": "3600000ms"}'


@pytest.mark.parametrize(
    ("text", "tracks"),
    [
        ("stop: {idle: 1h}", False),
        ("stop: {max_refusals: 0}", True),
        ("actions: {a: {max_repeats: 2}}", True),
        ("actions: {a: {remember: {seen: args.x}}}", True),
        ("actions: {a: {remember: {seen: args.x}}}\nmemory: {seen: {ttl: 1h}}", True),
        ("actions: {a: {remember: {seen: args.x}}}\nmemory: {seen: {per: []}}", False),
    ],
)
def test_runs_are_tracked_only_when_something_needs_them(text, tracks):
    assert parse_policy(text).tracks_runs is tracks


def test_stop_settings_reach_each_action_and_caps_can_be_set():
    policy = parse_policy("""
actions: {poll: {max_repeats: 50}, give_up: }
stop: {max_repeats: 3, max_duration: 2 hours, exempt: ["give_*"]}
capacity: {runs: 20}
""")
    assert [(a.max_repeats, a.stop_exempt) for a in map(policy.action, ["poll", "give_up"])] == [(50, False), (3, True)]
    assert policy.stop.max_duration_ms == 7_200_000
    assert policy.capacity == Capacity(runs=20)
