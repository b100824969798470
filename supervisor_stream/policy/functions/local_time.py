"""`local_time(text, zone)`: tools mostly take dates and times with no offset, which CEL's `timestamp` cannot read."""

import re
from datetime import datetime
from typing import Any

from supervisor_stream.policy.cel.display import excerpt, require_text
from supervisor_stream.policy.cel.timestamps import Timestamp, read_timestamp, read_zone
from supervisor_stream.policy.scope import ExpressionError, Scope

_STEPS = 1_000
"""As for any time zone that may have to be read from disk."""
_LOCAL = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d{1,9})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII | re.IGNORECASE
)


def local_time(scope: Scope, value: Any, zone_name: Any) -> Timestamp:
    text, name = require_text("local_time", value), require_text("local_time", zone_name)
    scope.spend(_STEPS)
    zone = read_zone(name)
    unreadable = ExpressionError(f"{excerpt(text)} is not a date or time such as '2027-01-05' or '2027-01-05 10:00'")
    if (found := _LOCAL.fullmatch(text)) is None:
        raise unreadable
    day, minute, second, offset = found.groups()
    spelt = f"{day}T{minute or '00:00'}{second or ':00'}"
    if offset is None:
        try:
            moment = datetime.fromisoformat(spelt).replace(tzinfo=zone)
        except ValueError:
            raise unreadable from None
        # A day has a first moment even where the clocks change at midnight.
        if minute and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ExpressionError(f"the clocks in {name} skip or repeat {excerpt(text)}, so it needs an offset")
        offset = moment.isoformat(timespec="seconds")[19:25]
    return read_timestamp(spelt + offset)


def check_constant(position: int, value: Any) -> str | None:
    try:
        text = require_text("local_time", value)
        if position == 1:
            read_zone(text)
    except ExpressionError as error:
        return str(error)
    return None
