"""Which records get a span, its ids, and what it says. Tasks, results, errors' text and budget keys are never in it.

The ids go into the transaction, on the outputs' headers and in the audit record, while the span itself is sent
only after the commit. So they are derived from the record: the core stays pure, and an aborted batch leaves no trace.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal, Self

from msgspec.structs import replace

from supervisor_stream.core import findings
from supervisor_stream.processor.telemetry.counters import outcome_status
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import BaseCommand, Review
from supervisor_stream.protocol.records import CLOCK_ID, Finding, Proposal
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.service.settings import setting

Attributes = dict[str, str | int | bool | tuple[str, ...]]

MAX_TEXT_LENGTH = 1_000
MAX_ARGUMENTS_LENGTH = 4_000
_SAMPLERS = Literal[
    "always_on",
    "always_off",
    "traceidratio",
    "parentbased_always_on",
    "parentbased_always_off",
    "parentbased_traceidratio",
]
_ODD_DIGITS = frozenset("13579bdf")


def is_sampled(traceparent: str) -> bool:
    return traceparent[-1] in _ODD_DIGITS


@dataclass(frozen=True, slots=True)
class Sampler:
    """A `Tracer` for the core."""

    ratio: float = 1.0
    parent_based: bool = True
    all_refusals: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        name = setting("OTEL_TRACES_SAMPLER", _SAMPLERS, "parentbased_always_on")
        ratio = float(name.endswith("always_on"))
        if name.endswith("traceidratio"):
            ratio = setting("OTEL_TRACES_SAMPLER_ARG", float, 1, ge=0, le=1)
        return cls(ratio, name.startswith("parentbased_"), setting("SUPERVISOR_TRACE_ALL_REFUSALS", bool, False))

    def __call__(self, record: AuditRecord) -> str | None:
        if record.id is None and record.kind in ("timer", "policy", "note"):
            return None
        parent = record.parent
        # An executor's join, and a worker's question for the time, are no story of their own.
        if parent is None and record.result == "ignored" and record.id in (None, CLOCK_ID):
            return None
        if parent is not None:
            sampled = self._samples_child(record, parent)
            if not sampled and not is_sampled(parent):
                return None  # the core passes the parent on
        ids = blake2b(
            f"{record.prev} {record.partition} {record.seq} {record.at.timestamp()}".encode(), digest_size=24
        ).hexdigest()
        if parent is None:
            trace_id = ids[:32]
            sampled = self._in_ratio(trace_id) or (self.all_refusals and _is_notable(record))
        else:
            trace_id = parent[3:35]
        return f"00-{trace_id}-{ids[32:]}-0{int(sampled)}"

    def _samples_child(self, record: AuditRecord, parent: str) -> bool:
        # An escalation's span is sampled, so following the parent keeps all that comes after it.
        if self.all_refusals:
            return is_sampled(parent) or _is_notable(record) or (not self.parent_based and self._in_ratio(parent[3:35]))
        return is_sampled(parent) if self.parent_based else self._in_ratio(parent[3:35])

    def _in_ratio(self, trace_id: str) -> bool:
        """By the low 64 bits, as OpenTelemetry's Python SDK does, so that workers at the same ratio agree."""
        return int(trace_id[16:], 16) < self.ratio * 2**64


def _is_notable(record: AuditRecord) -> bool:
    return bool(record.findings or record.shadow or record.kind == "command" or record.state == "unknown")


def clean(text: str, limit: int = MAX_TEXT_LENGTH) -> str:
    return shorten(visible(text[: limit + 1]), limit)


def describe(record: AuditRecord) -> Attributes:
    """Names and verdicts, with nothing that could quote an argument."""
    found: dict[str, Any] = {
        "tenant": record.tenant,
        "id": record.id,
        "agent": record.agent,
        "run": record.run,
        "action": record.action,
        "step": record.step,
        "kind": record.kind,
        "result": record.result,
        "repeated": record.repeated or None,
        "verdict": record.verdict,
        "would_be": record.would_be,
        "state": record.state,
        "outcome": outcome_status(record),
        "standing": record.standing,
        "policy": record.policy,
        "audit.partition": record.partition,
        "audit.seq": record.seq,
    }
    if enforced := record.findings:
        found["rule"] = next((f for f in enforced if f.verdict == record.verdict), enforced[0]).rule
        found["rules"] = tuple(dict.fromkeys(finding.rule for finding in enforced))
    if record.look_ups:
        found["look_ups"] = tuple(dict.fromkeys(each.fact for each in record.look_ups))
    if ended := record.look_ups_ended:
        found |= {"fact": ended[0].fact, "look_up": ended[0].status}
    if record.shadow:
        found["shadow_rules"] = tuple(dict.fromkeys(finding.rule for finding in record.shadow))
    if record.kind == "command" and isinstance(command := input_of(record), BaseCommand):
        found |= {"command": command.type, "by": command.by}
        if isinstance(command, Review):
            found["decision"] = command.decision
    return {name: visible(value) if type(value) is str else value for name, value in found.items() if value is not None}


def as_traced(finding: Finding, record: AuditRecord) -> Finding:
    """With a reason that quotes no task, and no more of a fact or a look-up's error than the agent hears."""
    if any(seen.rule == finding.rule and "task" in seen.values for seen in record.seen):
        return replace(finding, reason=f"{finding.rule} objects, for a reason that may quote the task.")
    return findings.as_told(finding)


def timer_name(record: AuditRecord) -> str:
    return "timeout " + ("look-up" if record.look_ups_ended else "outcome" if outcome_status(record) else "review")


def reason_of(record: AuditRecord) -> str:
    if record.repeated and record.kind == "command":  # its first answer may quote findings that are not here
        return "The same command again."
    traced = [as_traced(finding, record) for finding in record.findings]
    if record.verdict != "approve" and traced != record.findings:
        return clean(findings.reason_of(traced))
    if record.kind == "outcome" and record.state in ("failed", "expired", "unknown"):
        # The executor's own words follow the first sentence, and an executor has seen the sensitive values.
        return record.reason.partition(". ")[0].removesuffix(".") + "."
    return clean(record.reason)


def arguments_of(record: AuditRecord) -> str:
    """A proposal's plan or a reviewer's edit, in which the core has already hashed what is sensitive."""
    given = input_of(record) if record.kind in ("proposal", "command") else None
    if not isinstance(given, Proposal | Review) or given.actions is None:
        return ""
    return clean(encode(given.actions).decode(), MAX_ARGUMENTS_LENGTH)
