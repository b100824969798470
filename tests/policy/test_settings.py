"""What the core is told about state: how much, for how long, and which names are known."""

from decimal import Decimal

import pytest

from supervisor_stream.policy import PolicyError, parse_policy
from supervisor_stream.policy.loader import check_text
from supervisor_stream.policy.model import HandOver


@pytest.mark.parametrize(
    ("spelt", "size_bytes"),
    [("1_000_000", 10**6), ("512MiB", 512 << 20), ("2 GB", 2 * 10**9), ("1.5gib", 3 << 29), ("1Gi", 1 << 30)],
)
def test_a_size_is_read_as_people_type_it(spelt, size_bytes):
    assert parse_policy(f"capacity: {{bytes: {spelt}}}").capacity.bytes == size_bytes


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ("undated_retension: 7d", "`undated_retention`"),
        ("undated_retention: 7", "`7s`"),
        ("undated_retention: 0s", "`7d`"),
        ("budgets: [{id: b, limit: 1, warn_at: 80%}]", "`0.8`"),
        ("budgets: [{id: b, limit: 1, warn_at: 80}]", "`0.8`"),
        ("queues: {default: {hand_over: {after: 1h}}}", "`to: "),
        ("queues: {default: {hand_over: {after: 1h, to: []}}}", "name someone"),
        ("queues: {default: {hand_over: {after: 1h, to: 'group:'}}}", "`group:NAME`"),
        ("capacity: {byte: 1GiB}", "`bytes`"),
        ("capacity: {bytes: 0}", "`512MiB`"),
        ("capacity: {bytes: -1GB}", "`512MiB`"),
        ("capacity: {bytes: 1.5}", "`512MiB`"),
        ("capacity: {bytes: 9999TB}", "`512MiB`"),
        ("capacity: {bytes: '1,5 GB'}", "`512MiB`"),
        ("capacity: {bytes: 512m}", "`512MB` or `512MiB`"),
        ("capacity: {bytes: 2 gigs}", "`GB`"),
        ("capacity: {tenant: 5}", "`tenants`"),
        ("capacity: {tenants: 0}", "from 1 to"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line_and_the_fix(setting, fix):
    with pytest.raises(PolicyError) as caught:
        parse_policy(f"version: 1\n{setting}")
    ((line, advice),) = [(found.line, found.fix) for found in caught.value.diagnostics]
    assert line == 2 and fix in advice


def test_a_memory_counts_as_read_if_it_can_bear_on_a_verdict():
    policy = parse_policy("""
        let: {tainted: size(memory.by_let) > 0}
        actions:
          a: {remember: {by_let: 1, in_key: 1, in_shadow: 1, unread: 1, source: 1, copy: memory.source}}
        rules:
          - {id: r, when: let.tainted || 1 in memory.copy, then: block}
          - {id: s, when: 1 in memory.in_shadow, then: block, mode: shadow}
        budgets:
          - {id: b, limit: 1, per: [size(memory.in_key)]}
    """)
    assert policy.memories_read == {"by_let", "in_key", "copy", "source"}


def test_a_queue_may_remind_hand_over_and_allow_standing_approvals():
    text = "queues: {default: {reviewers: ann, remind: 1m, hand_over: {after: 1h, to: [bo]}, standing: 30m}}"
    queue = parse_policy(text).queues["default"]
    assert (queue.remind_ms, queue.hand_over, queue.standing_ms) == (60_000, HandOver(3_600_000, ("bo",)), 1_800_000)


@pytest.mark.parametrize("setting", ["remind: 1d", "hand_over: {after: 2d, to: bo}", "standing: 1h, approvals: 2"])
def test_a_queue_setting_that_can_never_apply_is_warned_of(setting):
    assert [found.code for found in check_text(f"queues: {{default: {{{setting}}}}}")] == ["no-effect"]


def test_a_reload_may_change_when_a_budget_warns():
    usual, early = (
        parse_policy(f"budgets: [{{id: b, limit: 9{more}}}]").budgets["b"] for more in ("", ", warn_at: 0.5")
    )
    assert (usual.warn_at, early.warn_at) == (Decimal("0.8"), Decimal("0.5"))
    assert usual.shape == early.shape
