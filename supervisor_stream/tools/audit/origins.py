"""Where in a run a value first appeared, as far as audit holds it. This tells a reviewer who chose a target."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, Literal

from msgspec.structs import replace

from supervisor_stream.policy.functions.mentions import MIN_DIGITS
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.records import Outcome, Proposal, Record, Time

Place = Literal["result", "error", "fact", "arguments", "task", "context"]
_AROUND = 80
_SHORTENED = re.compile(r"… \([0-9a-f]+\)\Z")
"""How a finding ends a value that is too long to give whole."""


class Origin(Record, kw_only=True):
    at: Time
    seq: int
    id: str
    """The proposal that it came with."""
    place: Place
    step: int | None = None
    action: str | None = None
    fact: str | None = None
    excerpt: str
    """The text around it, as masked on audit. Strangers may have written it."""

    @property
    def text(self) -> str:
        where = self.id if self.step is None else f"{self.id}, step {self.step}"
        if self.place == "fact":
            return f"the fact {self.fact} ({where})"
        if self.place in ("task", "context"):
            return f"the {self.place} of {where}"
        return f"the {self.place} of {self.action or 'an action'} ({where})"


class OriginSearch:
    """Give it a partition's records in order. The arguments of the proposal `asking` are no origin."""

    def __init__(self, tenant: str | None, run: str | None, values: Iterable[str], asking: str | None = None) -> None:
        self.found: dict[str, Origin] = {}
        self.cut = 0
        """How many of the run's results audit does not have."""
        self._run, self._asking = (tenant, run), asking
        self._wanted = {value: _pattern(value) for value in values}
        self._granted: dict[tuple[str, int | None], str | None] = {}

    def add(self, record: AuditRecord) -> None:
        if (record.tenant, record.run) != self._run or record.result != "applied" or not (record.id and self._wanted):
            return
        self.cut += record.cut is not None
        for origin, given in self._places(record, record.id):
            for text in _texts(given):
                for value, pattern in list(self._wanted.items()):
                    if match := pattern.search(text):
                        del self._wanted[value]
                        self.found[value] = replace(origin, excerpt=_excerpt(match))
        if record.verdict == "approve":
            self._granted[record.id, record.step] = record.action

    def _places(self, record: AuditRecord, id: str) -> Iterator[tuple[Origin, Any]]:
        def origin(place: Place, step: int | None = None, action: str | None = None, fact: str | None = None) -> Origin:
            return Origin(
                at=record.at, seq=record.seq, id=id, place=place, step=step, action=action, fact=fact, excerpt=""
            )

        given = input_of(record)
        if isinstance(given, Outcome) and given.fact is not None:
            yield origin("fact", given.step, fact=given.fact), given.result
        elif isinstance(given, Outcome):
            name = self._granted.get((id, given.step))
            yield origin("result", given.step, name), given.result
            yield origin("error", given.step, name), given.error
        elif isinstance(given, Proposal):
            yield origin("task"), given.task
            yield origin("context"), given.context
            for step, action in enumerate(given.actions if id != self._asking else ()):
                yield origin("arguments", step, action.name), action.args


def _pattern(value: str) -> re.Pattern[str]:
    """Looser than `mentions`, since whoever plants a value need not set it off as a person would."""
    if value.isdigit() and len(value) < MIN_DIGITS:
        return re.compile(rf"\A{value}\Z")
    beginning = _SHORTENED.sub("", value)
    end = r"(?![.@_-]?[0-9A-Za-z])" if beginning == value else ""
    return re.compile(rf"(?<![0-9A-Za-z]){re.escape(beginning)}{end}", re.IGNORECASE | re.ASCII)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _texts(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif type(value) in (str, int, Decimal):
        yield str(value)


def _excerpt(match: re.Match[str]) -> str:
    start, end = max(0, match.start() - _AROUND), match.end() + _AROUND
    return "…" * (start > 0) + match.string[start:end] + "…" * (end < len(match.string))
