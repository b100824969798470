import pytest

from supervisor_stream.policy.scope import ExpressionError


@pytest.mark.parametrize(
    ("value", "domains"),
    [
        ([["ana@example.com"], None, {"bcc": ["eve@other.test"]}], "example.com other.test"),
        ("Eve <eve@other.test>", "other.test"),
        ({"email": "eve@other.test", "name": "Eve"}, "other.test"),
        ({"emailAddress": {"address": "eve@other.test", "name": "Eve"}}, "other.test"),
        ({"email": "ana@example.com", "name": "eve@other.test"}, "example.com other.test"),
        ({"eve@other.test": None}, "other.test"),
        ("ana@example.com; eve@other.test,", "example.com other.test"),
        ("ana@example.com,eve@other.test", "example.com other.test"),
        ("ana@example.com eve@other.test", "example.com other.test"),
        ("ana@example.com\r\nBcc: eve@other.test", "example.com other.test"),
        ("EVE@OTHER.TEST.", "other.test"),
        ("eve@example.com.other.test", "example.com.other.test"),
        ('"Doe, Ana" <ana@example.com>', "example.com"),
        ('"ana@example.com" <eve@other.test>', "other.test example.com"),
        ("ana@example.com <ana@example.com>", "example.com"),
        ('"ana b"@example.com (Ana)', "example.com"),
        ("Team: ana@example.com, o'neil+x@other.test;", "example.com other.test"),
        ("MAILTO:eve@other.test", "other.test"),
        ("eve@ex\u0430mple.com", "xn--exmple-4nf.com"),
        ([None, "", " ", [], {}], ""),
    ],
)
def test_p4_every_recipient_is_seen_with_its_true_domain(call, value, domains):
    assert [found["domain"] for found in call("emails", value)] == domains.split()


def test_an_address_has_one_spelling(call):
    assert call("emails", ["Ana <Ana@Example.COM.>", "ana@example.com"]) == [
        {"address": "ana@example.com", "domain": "example.com"}
    ]


@pytest.mark.parametrize(
    "value",
    [
        "everyone",
        "Doe, Ana <ana@example.com>",  # `Doe` could be a local mailbox.
        ",",
        {"name": "Eve"},
        {"email": "ana@example.com", "list": "all-staff"},
        7,
        True,
        "eve@other.test@example.com",
        '"eve@other.test"@example.com',
        "eve%other.test@example.com",
        "other.test!eve@example.com",
        "ana@example.com (eve@other.test)",
        "ana@example.com(x).other.test",
        "<ana@example.com> eve@other.test",
        "<ana@example.com><eve@other.test>",
        "<@other.test:ana@example.com>",
        "ana@example.com)<eve@other.test>",
        '"Ana <ana@example.com>',
        "mailto:ana@example.com?bcc=eve",
        "=?utf-8?q?eve=40other.test=3e?=@example.com",
        "ana@[192.0.2.1]",
        "ana@example..com",
        "ana@ｅxample.com",
        "ana@exam\u200bple.com",
        "ana@straße.test",
        "ana@example.com\reve",
    ],
)
def test_what_mailers_could_read_differently_is_an_error(call, value):
    with pytest.raises(ExpressionError, match=r"emails\(\)"):
        call("emails", value)


@pytest.mark.parametrize(
    ("attendee", "others"),
    [
        ({"email": "ana@example.com", "displayName": "Doe, Ana", "responseStatus": "accepted", "self": True}, []),
        ({"emailAddress": {"address": "ana@example.com"}, "type": "required", "status": {"response": "none"}}, []),
        ({"email": "ana@example.com", "guests": 2, "comment": "Ask Eve (eve@other.test)."}, ["eve@other.test"]),
        ({"email": "ana@example.com", "more": [{"eve@other.test": 1}]}, ["eve@other.test"]),
    ],
)
def test_v9_an_attendee_gives_every_address_in_any_field(call, attendee, others):
    assert [found["address"] for found in call("emails", [attendee])] == ["ana@example.com", *others]
