"""What a span or a log line says about an audit record. Results, errors' text and budget keys are never in it."""

from typing import Any

from supervisor_stream.processor.telemetry.tally import outcome_status
from supervisor_stream.protocol.audit import AuditRecord, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import BaseCommand, Review
from supervisor_stream.protocol.records import Proposal
from supervisor_stream.protocol.text import shorten, visible

Attributes = dict[str, str | int | bool | tuple[str, ...]]

MAX_TEXT_LENGTH = 1_000
MAX_ARGUMENTS_LENGTH = 4_000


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
        "policy": record.policy,
        "audit.partition": record.partition,
        "audit.seq": record.seq,
    }
    if findings := record.findings:
        found["rule"] = next((f for f in findings if f.verdict == record.verdict), findings[0]).rule
        found["rules"] = tuple(dict.fromkeys(finding.rule for finding in findings))
    if record.shadow:
        found["shadow_rules"] = tuple(dict.fromkeys(finding.rule for finding in record.shadow))
    if record.kind == "command" and isinstance(command := input_of(record), BaseCommand):
        found |= {"command": command.type, "by": command.by}
        if isinstance(command, Review):
            found["decision"] = command.decision
    return {name: visible(value) if type(value) is str else value for name, value in found.items() if value is not None}


def reason_of(record: AuditRecord) -> str:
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
