"""A wrong policy does not load, and its author is told where, what, and what to do."""

import random

import pytest

from supervisor_stream.policy import PolicyError, check_policy, load_policy, parse_policy

PAY = "actions:\n  pay: {args: {amount: number, pin: string}, sensitive: [pin]}\n"


def mistakes(text):
    with pytest.raises(PolicyError) as caught:
        parse_policy(text, "shop.yaml")
    return caught.value.diagnostics


def rule(line):
    return f"{PAY}rules:\n  - id: r\n    then: revise\n    {line}\n"


def budget(line):
    return f"{PAY}budgets:\n  - id: b\n    limit: 1\n    {line}\n"


def argument(schema):
    return f"actions:\n  a:\n    args:\n      x: {schema}\n"


def test_p2_every_mistake_is_reported_at_once_with_file_line_and_fix():
    text = f"""{PAY}rules:
  - id: big
    when: args.amout > 5
    tehn: block
budgets:
  - id: spend
    limit: .nan
    window: 1h
    window: 2h
"""
    with pytest.raises(PolicyError) as caught:
        parse_policy(text, "shop.yaml")

    assert str(caught.value).splitlines() == [
        "shop.yaml:5: unknown-argument: `amout` is not an argument of `pay`",
        "  fix: change it to `amount`",
        "shop.yaml:6: unknown-key: `tehn` is not a key of `rules`",
        "  fix: change it to `then`",
        "shop.yaml:9: bad-number: `.nan` is not a finite number",
        "  fix: write an ordinary number, or put it in quotes if it is text",
        "shop.yaml:11: duplicate-key: `window` is already set on line 10",
        "  fix: remove one of them, or join the two",
    ]
    assert caught.value.diagnostics[0].to_json() == {
        "file": "shop.yaml",
        "line": 5,
        "severity": "error",
        "code": "unknown-argument",
        "message": "`amout` is not an argument of `pay`",
        "fix": "change it to `amount`",
    }


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# soon\n", "---\n", "{}"])
def test_p2_an_empty_file_does_not_load(text):
    assert [found.code for found in mistakes(text)] == ["empty-file"]


CASES = [
    ("- a", 1, "bad-value", "must be a mapping"),
    ("version: 2", 1, "bad-value", "upgrade"),
    ("default: allow", 1, "bad-value", "`block`, `escalate`, `approve`"),
    ("grant_ttl: 300", 1, "bad-duration", "`300s`"),
    ("retention: 0s", 1, "bad-duration", "longer than zero"),
    ("capacity: {runs: 0}", 1, "bad-value", "from 1 to"),
    ("stop: {max_steps: true}", 1, "bad-value", "whole number"),
    ("mode: shadow\n---\nmode: enforce", 3, "syntax", "second YAML document"),
    ("actions:\n\ta: {}", 2, "syntax", "not tabs"),
    ("agents:\n  *: {}", 2, "syntax", "in quotes"),
    ("vars: {x: {{ value }}}", 1, "syntax", "template"),
    ("vars: {x: 1e999999}", 1, "bad-number", "100 digits"),
    ('vars:\n  x: "\\d"', 2, "syntax", "backslash"),
    ('vars:\n  x: "\\0"', 2, "syntax", "NUL"),
    ("vars:\n  x: \x07", 2, "syntax", "U+0007"),
    ("vars: {x: !!python/name:os.getcwd ''}", 1, "yaml-tag", "quotes"),
    ("vars: {cap: 1}\ntenants:\n  t: {vars: {caps: 2}}", 3, "unknown-variable", "`cap`"),
    ("tenants:\n  'eu-*': {}", 2, "bad-name", "exact name"),
    ("actions:\n  a: {executor: supervisor}", 2, "bad-name", "supervisor's own"),
    ("actions:\n  a: {executor: my tools}", 2, "bad-name", "consumer group"),
    ("actions:\n  a: {queue: finance}", 2, "unknown-queue", "under `queues`"),
    ("actions:\n  a:\n    args:", 3, "bad-value", "`args: {}`"),
    ("actions:\n  a: {args: {token: string}, sensitive: [tokn]}", 2, "unknown-argument", "`token`"),
    ("actions:\n  a: {args: {}, optional: [cc]}", 2, "unknown-argument", "`cc`"),
    ("actions:\n  a: {remember: {m: result}}", 2, "bad-expression", "result"),
    ("actions:\n  a: {remember: {m: args.k}, sensitive: k}", 2, "sensitive-argument", "`k`"),
    ("actions: {a: {remember: {m: agent}}}\nmemory:\n  m: {per: memory.m}", 3, "bad-expression", "cannot read memory"),
    ("queues:\n  q: {reviewers: [a, b, a], approvals: 3}", 2, "unreachable-quorum", "only 2"),
    ("queues:\n  q: {reviewers: []}", 2, "bad-value", "any reviewer"),
    ("rules:\n  r: {then: block}", 1, "bad-value", "`- id: NAME`"),
    ("actions: [a]\nrules: [{id: r, action: a, then: block}]", 1, "bad-value", "must be a mapping"),
    ("rules:\n  - {id: r}", 2, "missing-key", "`then`"),
    ("rules:\n  - {id: halt, then: block}", 2, "reserved-id", "built-in"),
    ("rules:\n  - {id: stop.max_steps, then: block}", 2, "reserved-id", "built-in"),
    ("rules:\n  - {id: r, then: block, reason: No, not this}", 2, "unknown-key", "a comma ends a value"),
    ("rules: [{id: x, then: block}]\nbudgets: [{id: x, limit: 1}]", 2, "duplicate-id", "line 1"),
    ("budgets:\n  - {id: b, limit: -1}", 2, "bad-value", "zero or more"),
    ("vars: {n: 1}\ntenants: {t: {vars: {n: lots}}}\nbudgets: [{id: b, limit: vars.n}]", 2, "bad-value", "line 3"),
    (rule("action: pya"), 6, "unknown-action", "`pay`"),
    (rule("action: pya") + "default: approve", 6, "unknown-action", "`pay`"),
    (rule("action: 'get_*'"), 6, "unknown-action", "no action matches"),
    (rule("action: []"), 6, "bad-value", "every action"),
    (rule("when:"), 6, "bad-value", "is empty"),
    (rule("when: 5"), 6, "bad-expression", "true or false"),
    (rule("when: args.amount >"), 6, "bad-expression", "`when`"),
    (rule("when: vars.cap > 1"), 6, "unknown-variable", "`cap`"),
    (rule("when: vars.caps.dialy > 1") + "vars: {caps: {daily: 1}}", 6, "unknown-variable", "`daily`"),
    (rule("when: size(memory.seen) > 1"), 6, "unknown-memory", "`remember`"),
    (rule("when: args.pin == '1'"), 6, "sensitive-argument", "`pin`"),
    (rule("when: has(args.amout)"), 6, "unknown-argument", "`amount`"),
    (rule("reason: It was ${args.pin}"), 6, "sensitive-argument", "`pin`"),
    (rule("suggest: {pin: \"'0'\"}"), 6, "sensitive-argument", "`pin`"),
    (rule("suggest: {amout: 1}"), 6, "unknown-argument", "`amount`"),
    (rule("when: !sql(args.q, 'mysql').read_only"), 6, "yaml-tag", "`when: \"!sql(args.q, 'mysql').read_only\"`"),
    (rule("when: !args.ok"), 6, "yaml-tag", '`when: "!args.ok"`'),
    (rule("when: ! (args.amount > 1)"), 6, "yaml-tag", '`when: "! (args.amount > 1)"`'),
    (rule('when: !emails(["a"])'), 6, "yaml-tag", r'`when: "!emails([\"a\"])"`'),
    (rule("when: 'x' in scopes"), 6, "syntax", "`when: \"'x' in scopes\"`"),
    (rule("reason: Note: too much"), 6, "syntax", '`reason: "Note: too much"`'),
    (budget("cost: -0.5"), 6, "bad-value", "zero or more"),
    (budget("cost: true"), 6, "bad-value", "a number"),
    (budget("cost: \"'5'\""), 6, "bad-value", "a number"),
    (budget("window: 1M"), 6, "bad-duration", "minutes or months"),
    (budget("window: monthly"), 6, "bad-value", "change it to `month`"),
    (budget("timezone: UTC"), 6, "bad-value", "calendar window"),
    (budget("timezone: europe/paris\n    window: day"), 6, "bad-value", "`Europe/Paris`"),
    (argument("float"), 4, "bad-schema", "change it to `number`"),
    (argument("{type: number, maximun: 5}"), 4, "unknown-key", "`maximum`"),
    (argument("{type: array, items: {typ: string}}"), 4, "unknown-key", "`type`"),
    (argument("{type: number, maximum: lots}"), 4, "bad-schema", "`maximum`"),
    (argument("{type: string, required: true}"), 4, "bad-schema", "`optional`"),
    (argument("{type: string, pattern: '(?=a)b'}"), 4, "bad-schema", "linear time"),
    (argument("{type: string, format: emial}"), 4, "bad-schema", "`email`"),
    (argument("{$ref: other.json}"), 4, "bad-schema", "nothing is ever fetched"),
    (argument("{$ref: '#/$defs/gone'}"), 4, "bad-schema", "does not exist"),
    (argument("{type: array, items: {$ref: '#'}}"), 4, "bad-schema", "refers to itself"),
]


@pytest.mark.parametrize(("text", "line", "code", "words"), CASES, ids=[f"{case[2]}:{case[3]}" for case in CASES])
def test_one_mistake_gets_one_message(text, line, code, words):
    [found] = mistakes(text)
    assert (found.line, found.code) == (line, code)
    assert words in str(found)


def laughs(template):
    return "vars:\n  v0: &v0 {a: 1}\n" + "".join(f"  v{n + 1}: &v{n + 1} {template.format(n)}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (laughs("[*v{0}, *v{0}, *v{0}, *v{0}]"), "100,000 values"),
        (laughs("{{<<: [*v{0}, *v{0}]}}"), "100,000 values"),
        (laughs("[*v{0}]"), "32 levels"),
        (f"vars: {{a: &a {'x' * 10_000}, b: [{'*a, ' * 500}]}}", "4,194,304 characters"),
        ("vars: " + "[" * 100_000, "32 levels"),
        ("vars: &loop [*loop]", "no finished anchor"),
        ("#" + "é" * 300_000, "512 KiB"),
    ],
    ids=["aliases", "merges", "deep-aliases", "long-aliases", "deep", "cycle", "large"],
)
def test_a_file_that_would_never_finish_is_refused_by_naming_the_limit(text, limit):
    [found] = mistakes(text)
    assert limit in found.message


def test_the_report_of_a_hopeless_file_is_bounded():
    found = mistakes("".join(f"k{n}: 1\n" for n in range(500)))
    assert (len(found), found[-1].code) == (201, "too-many-errors")


def test_a_message_cannot_control_the_terminal():
    [found] = mistakes('"\\e[2J\\n": 1')
    assert "<U+001B>[2J<U+000A>" in str(found)


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    legacy = tmp_path / "legacy.yaml"
    legacy.write_bytes("version: 1\r\n# café\r\n".encode("cp1252"))

    with pytest.raises(PolicyError, match=r"legacy.yaml:2: encoding: .*Windows-1252.*\n  fix: save it as UTF-8"):
        load_policy(legacy)
    assert [found.code for found in check_policy(tmp_path / "absent.yaml")] == ["unreadable-file"]
    assert [found.code for found in check_policy(tmp_path)] == ["unreadable-file"]


def test_a_damaged_file_loads_or_is_refused_but_never_crashes(tmp_path):
    chance = random.Random(4)
    good = rule("when: args.amount > vars.n") + "vars: {n: 1}\nbudgets: [{id: b, limit: 5, per: [run], window: day}]\n"
    path = tmp_path / "policy.yaml"
    refused = 0
    for _ in range(200):
        at = chance.randrange(len(good))
        path.write_text(good[:at] + chance.choice([*"[]{}:,-?*&!|>'\"%#\n ~", ""]) + good[at + chance.randrange(6) :])
        found = check_policy(path)
        assert all(each.fix and each.line >= 1 for each in found)
        refused += any(each.severity == "error" for each in found)
    assert refused > 100
