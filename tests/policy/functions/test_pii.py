import json
from decimal import Decimal

import pytest

from supervisor_stream.policy.functions import FUNCTIONS
from supervisor_stream.policy.scope import MAX_STEPS
from tests.support.tools import real_data

FOUND = {
    "email": ["Write to ana@example.com.", {"ana@x.io": 1}, "zoë@bücher.test"],
    "phone": [
        "(415) 555-0132",
        "call 415.555.0132.",
        "1-415-555-0132",
        "+44 20 7946 0958",
        "+14155550132",
        "020 7946 0958",
        "call me on 4155550132, please",
        "4155550132 (mobile)",
        {"homePhone": {"number": "4155550132"}},
        {"caller_id": 4155550132},
    ],
    "card": [
        "4111111111111111",
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "4111  1111  1111  1111",
        "4111\u00a01111\u20131111\u200b１１１１",
        "3782 822463 10005",
        "2 5555 5555 5555 4444 12 29",
        "card4111111111111111",
        {"order_id": [{"a": 4111111111111111}]},
        Decimal("4111111111111111.0"),
    ],
    "iban": ["DE89370400440532013000", "to gb29 nwbk 6016 1331 9268 19 today", "FR14-2004-1010-0505-0001-3M02-606"],
    "ssn": ["123-45-6789", "SSN:123 45 6789.", "her SSN is 123456789", {"tax_id": 123456789}],
}


@pytest.mark.parametrize(("kind", "value"), [(kind, value) for kind, values in FOUND.items() for value in values])
def test_each_kind_is_found_however_it_is_spaced_or_nested(call, kind, value):
    assert call("pii", value) == [kind]


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        "4111 1111 1111 1112",
        "DE88370400440532013000",
        "000-12-3456",
        "2027-01-05 10:00:00 and 05-01-2027 10:00",
        1_800_000_000,
        1_800_000_000_000,
        Decimal("1e999999"),
        "0.4111111111111111 and 3.141592653",
        "192.168.100.200",
        "550e8400-e29b-41d4-a716-446655440000",
        "logo@2x.png, left-pad@1.3.0, @ana",
        "a task-management-system-for-everyone",
        "100+123456789012",
        {"item_ids": ["6117189161"], "orderId": 123456789},
        "order #6117189161, items 4579334072, 6117189161 and 4947717507",
        "it is 123456789, or 4155550132",
        {"phone": None, "size": 4155550132, "trace_id": 4111111111111111},
        "git@example.com:team/repo.git ssh://deploy@example.com/repo ssh -p 22 deploy@example.com",
        "root@db.example.com:~$ systemctl status getty@tty1.service",
        "+@pytest.fixture\n-@app.route('/')\n@functools.cache",
        json.dumps("import pytest\n@pytest.fixture"),
        "y = x@self.weight + a@b.transpose()",
        "+1700000000\n+2147483647\n+2027-01-05 10:00\n+12.34567890",
        "12 415 555 0132 88 and 7 123 45 6789 0",
        "commit 4111111111111111abcdef0123456789abcdef01",
        "postgres://app:${DB_PASSWORD}@db/app redis://:%s@cache https://user:****@example.com",
        "http://localhost:8080/@vite/client?page_token=a1B2c3D4e5F6g7H8i9&key=reports/2027/a1b2c3.pdf",
        "api_key = settings.OPENAI_API_KEY; secret = load_secret_from_s3_v2; connect(user=user, password=password)",
        "auth_token = base64.b64encode(pair); PrivateKey = rust_openssl.hpke.MLKEM768X25519PrivateKey",
        "secret_access_key: RuleSandboxesProxyStaticConfigSecretAccessKeyV2ID",
        "arn:aws:secretsmanager:us-west-2:123456789012:secret:MyTestDatabase-a1b2c3",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
        {"idempotency_key": "a1B2c3D4e5F6g7H8i9", "token": "550e8400-e29b-41d4-a716-446655440000"},
    ],
)
def test_look_alikes_are_left_alone(call, value):
    assert call("pii", value) == []


def test_several_kinds_come_sorted_and_once(call):
    assert call("pii", ["123-45-6789 a@example.com", "b@example.com 4111111111111111"]) == ["card", "email", "ssn"]


def test_a_long_email_is_read_to_its_end_with_steps_to_spare(new_scope):
    scope = new_scope()
    body = "Chère Ana, your order 6117189161 of 2027-01-05 came to $1,234.50 and is on its way to you.\n" * 1100

    assert FUNCTIONS["pii"].call(scope, body + "4111 1111 1111 1111") == ["card"]
    assert len(body) > 100_000
    assert scope.steps_left > MAX_STEPS // 2


@pytest.mark.parametrize(
    "value",
    [
        "Chère Ana, it’s on its way: order 6117189161 of 2027-01-05 came to $1,234.50.\n" * 7_900,
        "你好，订单已经发出。" * 21_000,
        [{"id": number, "name": "Ana Lee", "total": 12, "note": "Paid"} for number in range(12_000)],
    ],
    ids=["prose", "chinese", "rows"],
)
def test_the_largest_proposal_is_read_with_steps_to_spare(new_scope, value):
    scope = new_scope()
    assert FUNCTIONS["pii"].call(scope, {"body": value, "card": "4111 1111 1111 1111"}) == ["card"]
    assert scope.steps_left > MAX_STEPS // 3


def test_real_tool_calls_raise_no_false_alarm_about_cards_keys_or_ssns(call):
    with real_data("tool_calls.jsonl").open(encoding="utf-8") as lines:
        calls = [json.loads(line, parse_float=Decimal) for line in lines]
    seen = {(kind, record["action"]) for record in calls for kind in call("pii", record["args"])}

    assert {kind for kind, _ in seen} == {"email", "iban", "phone"}
    assert {action for kind, action in seen if kind == "phone"} == {"get_customer_by_phone", "transfer_to_human_agents"}
