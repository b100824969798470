from decimal import Decimal

import pytest

from supervisor_stream.policy.functions import comparable, is_mentioned
from supervisor_stream.policy.scope import ExpressionError

ANNA = "anna@example.com"
AROUND = [
    *("{}", "to {}", "to {}.", "{}, then", "{}!", "{}?!", "{}: hello", "{}; next", "{}...", "wait...{}", "{}\r\nnext"),
    *("'{}'", '"{}".', "“{}”", "‘{}’", "„{}“", "«{}»", "`{}`", "({})", "(see {}).", "[{}]", "<{}>", "{{{}}}", "¿{}?"),
    *("**{}**", "_{}_", "__{}__.", "~~{}~~", "[here]({})", "[{}](x)", "|{}|", "- {}", ">{}", "{}—now", "{}…", "👉{}👈"),
    *("{}'s", "{}’s inbox", "to:{}", "x,{}", "Ann({})", '{{"to":"{}"}}', "\u202a{}\u202c", "\ufeff{}", "to\u00a0{}"),
    *("请发给{}，谢谢", "发给{}。然后", "邮箱:{}", "好。{}", "「{}」に", "{}に送って", "{}에게", "ส่งถึง{}ครับ"),
]


@pytest.mark.parametrize("value", [ANNA, "example.com", "https://example.com/a?b=1", "Alice", "GB29NWBK6016", "12345"])
def test_what_people_type_around_a_value_does_not_matter(value):
    assert [form for form in AROUND if not is_mentioned(form.format(value), value)] == []


MENTIONED = [
    ("post in #general.", "general"),
    ("post in #general.", "#general"),
    ("ask @Alice, or @Bob", "Alice"),
    ("请通知@Alice", "Alice"),
    ("order #12345", 12345),
    ("pay $12345", Decimal("12345.0")),
    ("pay 12345678 50 dollars", "12345678"),
    ("joanna@example.com and anna@example.com", ANNA),
    ("bob@example.com,anna@example.com;cy@example.com", ANNA),
    ("mailto:anna@example.com", ANNA),
    ("to ANNA@Example.COM, café", ANNA),
    ("to anna@example.com", "Anna@EXAMPLE.com"),
    ("see HTTPS://Example.COM/Page.", "https://example.com/Page"),
    ("see https://example.com/.", "example.com"),
    ("my list at www.example.com/bob!", "WWW.example.com/bob"),
    ("book 'Le Marais Boutique' now", "Le Marais Boutique"),
    ("ping 8.8.8.8", "8.8.8.8"),
    ("delete /srv/app/a.txt.", "/srv/app/a.txt"),
    ("发给「张三」", "张三"),
    ("xa a a a", "a a a"),
]
NOT_MENTIONED = {
    ANNA: [
        *("jo{}", "jo.{}", "jo+{}", "jo-{}", "jo_{}", "o'{}", "jo\u200b{}", "jo\u00ad{}", "e\u0301{}", "é{}", "@{}"),
        *("{}.other.test", "{}m", "{}-x.test", "{}\u0301", "{}\u200d.au", "{}。au", "{}.中国", '"{}"@other.test'),
        *("https://x.test/?to={}", "https://x.test/a,{}", "https://{}", "ftp://bob:{}", "{}:repo.git", "{}/a"),
    ],
    "example.com": [
        *("{}.other.test", "www.{}", "*.{}", "my-{}", "my\u2011{}", "anna@{}", "张三@{}", "{}@other.test", "{}:8080"),
        *("{}/a", "{}?a=1", "{}#a", "https://{}/a", "https://x.test/{}", "x.test/?u=https://{}", "{}．au", "a。{}"),
    ],
    "https://example.com/a": ["{}/b", "{}b", "{}?b=1", "{}.html", "{},b", "{}(b)", "{}%20b", "{};b", "view-{}"],
    "/srv/app": ["{}/a", "{}-old", "{}.bak", "/x{}", "~{}", ".{}", "..{}", "{}/*", "C:{}", "{}~", "{}/.."],
    "anna": ["{}@example.com", "{}+x@example.com", "{}_", "_{}", ".{}", "{}'s@x.test", "a({}).txt", "{}李@x.test"],
    "12345": ["{}6", "0{}", "{}.67", "0.{}", "{},67", "1,{}", "-{}", "+{}", "{}-6", "1'{}", "{}\u202f678", "{}万"],
    "4111 1111": ["{} 1111 1111", "5500 {}"],
    "张三": ["{}丰", "小{}"],
    "Alice": ["alice", "ALICE", "x#{}", "{}Smith", "${}", "localhost:{}"],
    "kim@example.com": ["\u212aim@example.com"],
    "émile@example.com": ["Émile@example.com"],
    "https://example.com/Page": ["https://example.com/page"],
    "https://Bob@example.com": ["https://bob@example.com"],
    "Report.pdf": ["report.pdf", "/tmp/年度{}"],
}


@pytest.mark.parametrize(("text", "value"), MENTIONED)
def test_a_whole_value_is_mentioned(call, text, value):
    assert call("mentions", text, value) is True


@pytest.mark.parametrize("value", NOT_MENTIONED)
def test_part_of_something_longer_is_not(value):
    texts = [form.format(value) for form in NOT_MENTIONED[value]]
    assert [text for text in texts if is_mentioned(text, value) or is_mentioned(f"use {text} now", value)] == []


@pytest.mark.parametrize("value", [7, "2024", "12.50", "-7", "1,000", "٣", "", " ", "/", "*", None])
def test_a_short_number_or_bare_punctuation_is_never_a_mention(call, value):
    assert call("mentions", f"take {value} now", value) is False


def test_only_text_and_numbers_can_be_looked_for(call):
    with pytest.raises(ExpressionError, match="a string or a number, not a bool"):
        call("mentions", "true", True)


def test_a_value_that_overlaps_itself_everywhere_is_paid_for(call):
    with pytest.raises(ExpressionError, match="limit of 200,000 steps"):
        call("mentions", "a" * 640_000, "a" * 320_000)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (7, "7"),
        (Decimal("7.0"), 7),
        (Decimal("1E+3"), "1000"),
        ("Anna@Example.COM", ANNA),
        ("Example.CO.UK", "example.co.uk"),
        ("HTTPS://Bob@Intranet:8443/A?B", "https://Bob@intranet:8443/A?B"),
        ("WWW.Example.com/A", "www.example.com/A"),
    ],
)
def test_targets_that_are_the_same(one, other):
    assert comparable(one) == comparable(other)


@pytest.mark.parametrize(
    "value",
    ["Alice", "Report.pdf", "README.md", "Ana.Diaz", "x.com/A", "https://Bob@x.com", "É@x.com", "\u212a.com", "A/b@c"],
)
def test_case_matters_everywhere_else(value):
    assert comparable(value) != comparable(value.lower())
