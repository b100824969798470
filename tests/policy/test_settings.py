"""What the core is told about state: how much, for how long, and which names are known."""

import pytest

from supervisor_stream.policy import PolicyError, parse_policy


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
