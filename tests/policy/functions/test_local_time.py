"""Dates and times as tools take them, without an offset."""

import pytest

from supervisor_stream.policy import PolicyError, parse_policy
from supervisor_stream.policy.scope import ExpressionError


@pytest.mark.parametrize(
    ("text", "zone", "moment"),
    [
        ("2027-01-05", "UTC", "2027-01-05T00:00:00Z"),
        ("2027-01-05 10:00", "Europe/Paris", "2027-01-05T09:00:00Z"),
        ("2027-07-05T10:00:30.5", "Europe/Paris", "2027-07-05T08:00:30.500Z"),
        ("2027-01-05 10:00", "-03:30", "2027-01-05T13:30:00Z"),
        ("2027-01-05T10:00+02:00", "Asia/Tokyo", "2027-01-05T08:00:00Z"),
        ("2018-11-04", "America/Sao_Paulo", "2018-11-04T03:00:00Z"),
    ],
)
def test_a_time_is_read_in_the_zone_unless_it_has_an_offset(call, text, zone, moment):
    assert str(call("local_time", text, zone)) == moment


@pytest.mark.parametrize(
    "text", ["today", "01/02/2027", "2027-02-30", "2027-03-28 02:30", "2027-10-31 02:30", "0001-01-01", None, 5]
)
def test_what_is_no_time_or_could_be_two_is_an_error(call, text):
    with pytest.raises(ExpressionError):
        call("local_time", text, "Europe/Paris")


@pytest.mark.parametrize("when", ["local_time(args.day, 'Paris') > now", "local_time(args.day, 'UTC') > '2027-01-05'"])
def test_a_bad_zone_or_comparison_does_not_load(when):
    with pytest.raises(PolicyError, match="bad-expression"):
        parse_policy(f'rules: [{{id: a, when: "{when}", then: block}}]')
