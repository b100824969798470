import json
import random
import string
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supervisor_stream.policy.functions import find_keys, masked, may_hold_key
from supervisor_stream.policy.functions.pii import KINDS
from supervisor_stream.protocol import codec
from tests.support.tools import real_data


def made_up(length, letters=string.ascii_letters + string.digits):
    """Secrets are built here, so that secret scanners leave this file alone."""
    return "".join(random.Random(length).choices(letters, k=length))


HEX = "0123456789abcdef"
KEYS = [
    *(prefix + made_up(52) for prefix in ("gsk_", "xai-", "sk-", "sk-proj-", "sk-ant-api03-", "pplx-", "hvs.")),
    *(prefix + made_up(36) for prefix in ("ghp_", "npm_", "hf_", "glpat-", "sk_live_", "xoxb-12-", "AIza")),
    "AKIA" + made_up(16, string.ascii_uppercase),
    "dapi" + made_up(32, HEX),
    f"SG.{made_up(22)}.{made_up(43)}",
    f"eyJ{made_up(20)}.eyJ{made_up(40)}.{made_up(43)}",
]
TOKEN, PASSWORD, CARD = made_up(32), made_up(7) + "!", "4242 4242 4242 4242"
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
BLOCK = f"{BEGIN}\n{made_up(64)}\n{made_up(9)}==\n{END}"
PLACES = ["{}", "a\n{}\nb", r"a\n{}\nb", r"\u0022{}\u0022", "q=a%20{}%22", "/?k={}&a=1", "\x1b[1m{}\x1b[0m", "é{}. So"]
SECRETS = [
    *((place, key) for place in PLACES for key in KEYS),
    ("postgres://app:{}@db.example.com/app", PASSWORD),
    ("redis://:{}@cache:6379", "p@" + PASSWORD),
    ("next=amqp%3A%2F%2Fapp%3A{}%40mq", PASSWORD),
    ("Server=db;User Id=app;Password={};Encrypt=true", PASSWORD),
    ("host=db user=app password='{}' port=5432", "two " + PASSWORD),
    ("jdbc:mysql://db/app?user=app&password={}&ssl=true", PASSWORD),
    ("curl -s -u app:{} https://example.com", PASSWORD),
    ("AccountName=a;AccountKey={};Suffix=b", made_up(86) + "=="),
    ("Authorization: Bearer {}.", TOKEN),
    ("Authorization: Basic {}", made_up(15) + "="),
    ("https://example.com/?a=1&access_token={}&b=2", TOKEN),
    ("https://example.com/?token={}", TOKEN),
    ("AWS_SECRET_ACCESS_KEY={}", made_up(19) + "/" + made_up(20)),
    ('{{"apiKey": "{}"}}', TOKEN),
    ("before\n{}\nafter", BLOCK),
    ('{{"private_key": "{}\\n"}}', BLOCK.replace("\n", r"\n")),
    ("{} and it was cut", f"{BEGIN}\n{made_up(64)}"),
]


@pytest.mark.parametrize(("place", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_is_found_whole_and_masked_alone(call, place, secret):
    value = {"lines": [place.format(secret)]}

    assert call("pii", value) == ["api_key"]
    assert may_hold_key(codec.encode(value))
    assert find_keys(value) == [secret]
    assert masked(value, KINDS) == {"lines": [place.format("[api_key]")]}


def test_a_map_key_can_be_a_secret_or_name_one():
    assert find_keys({KEYS[0]: 1, "client_secret": TOKEN, "again": KEYS[0]}) == [KEYS[0], TOKEN]


def test_a_private_key_that_comes_as_lines_loses_them_all():
    assert masked(["a", *BLOCK.split("\n"), "b"], ["api_key"]) == ["a", *["[api_key]"] * 4, "b"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (f"card {CARD} on file", "card [card] on file"),
        (f"2 {CARD} {CARD} 12 29", "2 [card] [card] 12 29"),
        ("né “4111\u00a01111\u20131111\u200b１１１１” ?", "né “[card]” ?"),
        ('a\n"zoë.o\'neil+x@example.co.uk".', 'a\n"[email]".'),
        ("DE89 3704 0044 0532 0130 00, +44 20 7946 0958, 123-45-6789", "[iban], [phone], [ssn]"),
        (
            {"ssn": 123456789, "n": 123456789, "x": Decimal("1.10")},
            {"ssn": "[ssn]", "n": 123456789, "x": Decimal("1.1")},
        ),
        ({"phones": [4155550132] * 20}, {"phones": ["[phone]"] * 20}),
        (Decimal("4111111111111111.0"), "[card]"),
        ({"ana@example.com": 1, "bo@example.com": 2}, {"[email]": 1, "[email] (2)": 2}),
        (["\ud800", CARD], ["\ufffd", "[card]"]),
    ],
)
def test_each_find_becomes_its_kind_and_its_neighbours_stay(value, expected):
    assert masked(value, KINDS) == expected


def test_only_the_kinds_that_are_asked_for_are_masked_and_the_original_stays():
    value = [f"{CARD} ana@example.com {KEYS[0]}"]

    assert masked(value, ["email"]) == [f"{CARD} [email] {KEYS[0]}"]
    assert CARD in value[0]


PIECES = [*KEYS[:2], KEYS[8][1:], TOKEN, BEGIN, END, CARD, "a@b.cc", "://a:", ";pwd=", "secret", "phone", "4155550132"]
TEXTS = st.lists(st.sampled_from([*PIECES, '","', '":', *'\\"\n\x01n@:=,{}; é\uff02']), max_size=8).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, -4155550132, 4242424242424242, Decimal("1.2345678901234e-70")]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS | st.sampled_from(PIECES), inner, max_size=3),
    max_leaves=5,
)


def leaves(value):
    if isinstance(value, dict | list):
        return [
            leaf for item in ([*value, *value.values()] if isinstance(value, dict) else value) for leaf in leaves(item)
        ]
    return [value]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(VALUES)
def test_whatever_the_text_masking_keeps_the_shape_and_the_prefilter_misses_nothing(value):
    texts = [leaf for leaf in leaves(value) if isinstance(leaf, str)]

    assert len(leaves(masked(value, KINDS))) == len(leaves(value))
    assert all(any(key in text for text in texts) for key in find_keys(value))
    assert may_hold_key(codec.encode(value)) or not any(map(find_keys, texts))


def test_the_prefilter_passes_real_tool_calls():
    with real_data("tool_calls.jsonl").open(encoding="utf-8") as lines:
        assert not any(may_hold_key(codec.encode(json.loads(line))) for line in lines)
