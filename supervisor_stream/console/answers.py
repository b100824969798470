"""One true answer to a command, from the acknowledgement of each partition that it went to."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from supervisor_stream.protocol.audit import AuditRecord, LiveGrants
from supervisor_stream.protocol.commands import Command, Halt, Resume
from supervisor_stream.protocol.records import State

_LISTED_GRANTS = 100
_LISTED_BLOCKS = 10


class Answer(Struct, kw_only=True):
    """What came of a command. `undetermined` means that it may yet be applied."""

    id: str
    result: Literal["applied", "refused", "undetermined"]
    reason: str
    repeated: bool = False
    state: State | None = None
    """Of the proposal that a `review` or `resolve` was about."""
    live_grants: LiveGrants | None = None
    unmatched: list[str] = []
    """A halt's selectors that match nothing that is known."""
    still_blocking: list[str] = []
    """After a `resume`: each halt or stop that still covers some of the same work."""
    acknowledged: dict[int, int] = {}
    """The `seq` of the audit record, by partition."""
    silent: list[int] = []
    """The partitions that did not answer."""


def summarize(command: Command, partitions: list[int], records: Mapping[int, AuditRecord], cause: str) -> Answer:
    """`cause` says why any records are missing."""
    answer = Answer(id=command.id, result="undetermined", reason="")
    answer.acknowledged = {partition: record.seq for partition, record in sorted(records.items())}
    answer.silent = [partition for partition in partitions if partition not in records]
    answer.live_grants = _all_live_grants([record.live_grants for record in records.values() if record.live_grants])
    applied = [record for record in records.values() if record.result == "applied"]
    if answer.silent:
        so_far = f" {len(applied)} of {len(partitions)} partitions have applied it." if records else ""
        answer.reason = f"{cause}{so_far} The command may still take effect."
        return answer

    answer.repeated = all(record.repeated for record in records.values())
    answer.still_blocking = sorted({phrase for record in records.values() for phrase in record.still_blocking})
    refusals = [record for record in records.values() if record.result != "applied"]
    if applied and isinstance(command, Resume):
        # A halt that had reached only some partitions is gone once those have lifted it.
        refusals = [record for record in refusals if not record.reason.startswith("No halt")]
    if refusals:
        so_far = f"Only {len(applied)} of {len(partitions)} partitions applied it. " if applied else ""
        answer.result, answer.reason, answer.state = "refused", so_far + refusals[0].reason, refusals[0].state
        return answer

    answer.result, answer.reason, answer.state = "applied", applied[0].reason, applied[0].state
    # A partition knows only its own tenants, so a name is unknown only if all of them say so.
    answer.unmatched = [name for name in applied[0].unmatched if all(name in other.unmatched for other in applied)]
    if len(partitions) > 1:
        answer.reason = _halted(command, answer, applied) if isinstance(command, Halt) else _lifted(answer)
    return answer


def _halted(halt: Halt, answer: Answer, applied: list[AuditRecord]) -> str:
    if answer.unmatched:
        # Nothing can be known within a tenant that is not.
        names = ["tenant"] if "tenant" in answer.unmatched else answer.unmatched
        named = " and ".join(f"the {name} `{getattr(halt, name)}`" for name in names)
        return f"The halt is in force, but {named} match{'es' * (len(names) == 1)} nothing that is known."
    if any(record.repeated for record in applied):
        return "Halted."  # a repeat does not tell of grants again
    if answer.live_grants and answer.live_grants.count:
        return f"Halted. Matching grants that are recalled, unless they have started: {answer.live_grants.count:,}."
    return "Halted. No matching grant is out."


def _lifted(answer: Answer) -> str:
    blocks = answer.still_blocking
    more = "; and more" if len(blocks) > _LISTED_BLOCKS else ""
    return "The halt is lifted." + (f" Still blocked by {'; '.join(blocks[:_LISTED_BLOCKS])}{more}." if blocks else "")


def _all_live_grants(parts: list[LiveGrants]) -> LiveGrants | None:
    if not parts:
        return None
    grants = sorted((grant for part in parts for grant in part.grants), key=lambda g: g.expires_at, reverse=True)
    return LiveGrants(
        count=sum(part.count for part in parts),
        last_expires_at=max((part.last_expires_at for part in parts if part.last_expires_at), default=None),
        grants=grants[:_LISTED_GRANTS],
    )
