"""Following the audit topic."""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.kafka.reader import KafkaRecord, Place, Reader, places_of, reading
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord, Kind, Timer, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import BaseCommand
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.globs import Glob, selects
from supervisor_stream.protocol.limits import MAX_CLOCK_SKEW_MS
from supervisor_stream.protocol.records import Proposal, Verdict
from supervisor_stream.protocol.text import shorten
from supervisor_stream.protocol.times import to_ms
from supervisor_stream.tools.audit.log import decode
from supervisor_stream.tools.audit.redaction import is_for_many, redacted
from supervisor_stream.tools.audit.wording import warning_text, when

Found = tuple[AuditRecord, bytes]


@dataclass(frozen=True, slots=True)
class Filter:
    """Globs. A record must match one of each kind that is given."""

    tenants: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for what, given, known in (("verdict", self.verdicts, get_args(Verdict)), ("kind", self.kinds, get_args(Kind))):
            for name in given:
                if name not in known:
                    raise SupervisorError(f"{name!r} is not a {what}.", fix=f"use one of {', '.join(known)}")

    def admits(self, record: AuditRecord) -> bool:
        return (
            (_any(self.tenants, [record.tenant]) or (is_for_many(record) and self._overlaps(record.tenant or "")))
            and _any(self.agents, [record.agent])
            and _any(self.runs, [record.run])
            and _any(self.verdicts, [record.verdict])
            and _any(self.kinds, [record.kind])
            and _any(self.rules, (finding.rule for finding in (*record.findings, *record.shadow)))
            and (not self.actions or _any(self.actions, [*_actions(record), *(e.action.name for e in record.look_ups)]))
        )

    def narrowed(self, record: AuditRecord, value: bytes) -> Found:
        """With nothing of the tenants that are filtered out."""
        changed = redacted(record, _Matching(self.tenants)) if self.tenants else None
        return (record, value) if changed is None else (changed, encode(changed))

    def _overlaps(self, tenants: str) -> bool:
        return any(Glob(tenants).overlaps(Glob(pattern)) for pattern in self.tenants)


@dataclass(frozen=True, slots=True)
class _Matching:
    patterns: tuple[str, ...]

    def __contains__(self, name: object) -> bool:
        return _any(self.patterns, [str(name)])


def _any(patterns: tuple[str, ...], names: Iterable[str | None]) -> bool:
    return not patterns or any(name and selects(pattern, name) for name in names for pattern in patterns)


def _actions(record: AuditRecord) -> list[str]:
    if record.kind == "proposal" and isinstance(proposal := input_of(record), Proposal):
        return [action.name for action in proposal.actions]
    return [record.action] if record.action else []


def line_of(record: AuditRecord) -> str:
    what: str = record.kind
    about = [f"{record.tenant or '?'}/{record.id}" if record.id else record.tenant, record.agent]
    reason = record.reason
    if record.kind == "policy":
        reason = f"Partition {record.partition} now judges by {record.policy[:19]}."
    elif record.kind == "outcome" and record.id is None:
        what = "join"
    elif record.look_ups_ended:
        what, about = "look-up", [*about, *(f"facts.{each.fact}" for each in record.look_ups_ended)]
    elif record.kind == "command" and isinstance(command := input_of(record), BaseCommand):
        what, about = command.type, [*about, f"by {command.by}"]
    elif record.kind == "timer" and isinstance(timer := input_of(record), Timer) and timer.timer == "sweep":
        reason = f"Expired entries forgotten: {timer.count}."
    rules = [finding.rule for finding in record.findings] + [f"shadow:{finding.rule}" for finding in record.shadow]
    about += [",".join(_actions(record)), f"[{' '.join(dict.fromkeys(rules))}]" if rules else None]
    about += [shorten(reason, 300), *map(warning_text, record.warnings)]
    answer = record.verdict or (record.state if record.result == "applied" else None) or record.result
    return f"{when(record.at)}  {what:8}  {answer:9}  " + "  ".join(filter(None, about))


async def watch(
    connection: Connection,
    wanted: Filter,
    *,
    since: datetime | None = None,
    follow: bool = True,
    on_following: Callable[[], None] = lambda: None,
) -> AsyncIterator[list[Found]]:
    """What is already there comes in order of time. With no `since`, following starts now."""

    def pick(records: list[KafkaRecord]) -> list[Found]:
        decoded = ((decode(value), value) for record in records if (value := record.value))
        recent = ((record, value) for record, value in decoded if record and (since is None or record.at >= since))
        return [wanted.narrowed(record, value) for record, value in recent if wanted.admits(record)]

    places = await places_of(connection, topics.AUDIT)
    async with reading(connection, fetch_wait_ms=100) as reader:
        ends = await reader.ends(places)
        if since is not None or not follow:
            reader.assign(await _starts(reader, ends, since))
            async for found in _catch_up(reader, ends, pick):
                yield found
        if not follow:
            return
        reader.assign(ends)
        on_following()
        async for records in reader.stream():
            yield _by_time(pick(records))


async def _starts(reader: Reader, ends: dict[Place, int], since: datetime | None) -> dict[Place, int]:
    if since is None:
        return await reader.starts(ends)
    # Kafka indexes the time of writing, which a clock that was set back makes earlier than `at`.
    return ends | await reader.offsets_at(ends, max(0, to_ms(since) - MAX_CLOCK_SKEW_MS))


async def _catch_up(
    reader: Reader, ends: dict[Place, int], pick: Callable[[list[KafkaRecord]], list[Found]]
) -> AsyncIterator[list[Found]]:
    """Merge the partitions. One is fetched only when nothing of it waits, so memory stays bounded."""
    waiting: dict[Place, list[Found]] = {place: [] for place in ends}
    while True:
        unfinished = [place for place, end in ends.items() if await reader.position(place) < end]
        if empty := {place: ends[place] for place in unfinished if not waiting[place]}:
            reader.pause(*(ends.keys() - empty.keys()))
            reader.resume(*empty)
            for place, records in (await reader.poll_up_to(empty, wait_ms=50)).items():
                waiting[place] += pick(records)
            continue
        # Nothing earlier than this can still come.
        until = min((waiting[place][-1][0].at for place in unfinished), default=None)
        yield _by_time(item for found in waiting.values() for item in found if not until or item[0].at <= until)
        if until is None:
            return
        waiting = {place: [item for item in found if item[0].at > until] for place, found in waiting.items()}


def _by_time(found: Iterable[Found]) -> list[Found]:
    return sorted(found, key=lambda item: item[0].at)
