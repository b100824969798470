"""Durations, times and lines of text, as people write and save them."""

import pytest

from supervisor_stream.policy import PolicyError, parse_duration, parse_policy, parse_time
from supervisor_stream.protocol.errors import SupervisorError


@pytest.mark.parametrize(
    "text",
    [
        "90m",
        "5400s",
        "1h30m",
        "1h 30m",
        "1.5h",
        "1.5 Hours",
        "1 hour, 30 mins",
        "1 hr and 30 min",
        "PT1H30M",
        "P0DT90M",
    ],
)
def test_every_spelling_of_a_duration_means_the_same(text):
    assert parse_duration(text) == 5_400_000


def test_days_weeks_and_milliseconds():
    assert {parse_duration(text) for text in ("7d", "1w", "P1W", "604800000ms")} == {604_800_000}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (30, "no unit"),
        ("1M", "minutes or months"),
        ("P1M", "no fixed length"),
        ("1 year", "no fixed length"),
        ("2 fortnights", "not a unit"),
        ("0.5ms", "whole number"),
        ("99999d", "100 years"),
        *[(text, "not a duration") for text in ("", "-5m", "1h30", "1:30", "1,5h", "P", "PT", None)],
    ],
)
def test_an_unclear_duration_is_refused_with_its_cause(value, cause):
    with pytest.raises(SupervisorError, match=cause):
        parse_duration(value)


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-05T10:00:00Z",
        "2027-01-05t10:00:00.000000123z",
        "2027-01-05 10:00 UTC",
        "2027-01-05 11:00:00 +01:00",
        "2027-01-05T04:30:00-0530",
        "20270105T100000Z",
    ],
)
def test_every_spelling_of_a_time_means_the_same(text):
    assert parse_time(text) == 1_799_143_200_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("2027-01-05T10:00:00", "no time zone"),
        ("2027-01-05", "no time zone"),
        (1_799_143_200, "seconds, milliseconds"),
        ("05/01/2027 10:00Z", "not an ISO 8601"),
        ("2027-01-05 10:00 CST", "not an ISO 8601"),
        ("0001-01-01T00:00+10:00", "not an ISO 8601"),
    ],
)
def test_an_unclear_time_is_refused_with_its_cause(value, cause):
    with pytest.raises(SupervisorError, match=cause):
        parse_time(value)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("version:\xa01\ndefault: block\n", "line 1 has U+00A0"),
        ("actions:\n\xa0\xa0pay: {}\n", "line 2 has U+00A0"),
        ("rules: [{id: a, then: block, when: 'args.a\u202f> 1'}]", "line 1 has U+202F"),
        ("```yaml\ndefault: block\n```\n", "Markdown fence"),
    ],
)
def test_text_pasted_from_a_web_page_gets_a_fix_that_names_the_cause(text, fix):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text)
    assert fix in raised.value.diagnostics[0].fix
