"""Finding one proposal's records in the audit log."""

from contextlib import aclosing, suppress
from functools import partial

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import AuditRecord, PolicyText, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Action
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit.log import Extent, Log, decode
from supervisor_stream.tools.audit.timeline import Timeline, has_edit, timelines
from supervisor_stream.tools.audit.topic import Topic
from supervisor_stream.tools.audit.wording import counted, selection_text

MAX_RECORDS = 20_000
MAX_IDLE_RECORDS = 1_000
"""Of those that change nothing, such as a worker's polls, later ones are left out."""


class UnknownProposal(SupervisorError):
    """The log has no record under this id."""


async def explain(connection: Connection, id: str, tenant: str | None = None) -> list[Timeline]:
    """The timelines under this id on the audit topic, oldest first. Raises `UnknownProposal`."""
    return await find(Topic(connection), id, tenant)


async def find(log: Log, id: str, tenant: str | None = None) -> list[Timeline]:
    extent = await log.extent()
    partitions = list(range(extent.partitions))
    try:
        needle = b'"id":' + encode(id)
        if tenant is not None:
            partitions = [home_partition(tenant, extent.partitions)]
    except UnicodeError:
        raise UnknownProposal("An id or a tenant that is not UTF-8 is never recorded.") from None
    records: list[AuditRecord] = []
    idle = 0
    async with aclosing(log.read(partitions, containing=needle)) as lists:
        async for found in lists:
            for record in (decode(stored.value) for stored in found):
                if record is None or record.id != id or tenant not in (None, record.tenant):
                    continue
                changes = record.result == "applied" and record.kind != "status" and not record.repeated
                idle += not changes
                if changes or idle <= MAX_IDLE_RECORDS:
                    records.append(record)
            if len(records) > MAX_RECORDS:
                raise SupervisorError(
                    f"The id {id!r} is in over {MAX_RECORDS:,} records.",
                    fix="give --tenant, or explain from an export of a shorter time",
                )
    if not records:
        raise _unknown(log, extent, id, tenant, partitions)
    edits = [record for record in records if has_edit(record)]
    return timelines(records, partial(_with_defaults, await _policies_of(log, edits) if edits else {}))


async def _policies_of(log: Log, records: list[AuditRecord]) -> dict[str, Policy]:
    """By hash. One that has expired from the log is left out."""
    from supervisor_stream.policy import parse_policy  # slow to import, and few stories need it

    wanted, policies = {record.policy for record in records}, {}
    partitions = sorted({record.partition for record in records})
    async with aclosing(log.read(partitions, containing=b'"kind":"policy"')) as lists:
        async for found in lists:
            for record in (decode(stored.value) for stored in found):
                if record is not None and record.policy in wanted and isinstance(given := input_of(record), PolicyText):
                    wanted.remove(record.policy)
                    with suppress(SupervisorError):
                        policies[record.policy] = parse_policy(given.text)
            if not wanted:
                break
    return policies


def _with_defaults(policies: dict[str, Policy], hash: str, actions: list[Action]) -> list[Action]:
    def filled(action: Action) -> Action:
        spec = policies[hash].action(action.name)
        args = spec.with_defaults(action.args) if spec.with_defaults else action.args
        return Action(name=action.name, args=action.args | {k: v for k, v in args.items() if k not in spec.sensitive})

    return [*map(filled, actions)] if hash in policies else actions


def _unknown(log: Log, extent: Extent, id: str, tenant: str | None, partitions: list[int]) -> UnknownProposal:
    message = f"No proposal {id!r}{f' of the tenant {tenant!r}' if tenant else ''} is in {log.name}."
    if expired := set(extent.expired).intersection(partitions):
        message += f" Its history may have expired: the beginning of {counted(len(expired), 'partition')} is gone."
        return UnknownProposal(message, fix="check the id, or give an older export after it")
    if extent.selection:
        message += f" The export is filtered ({selection_text(extent.selection)})."
    else:
        message += " Nothing has expired from it, so the id is unknown."
    return UnknownProposal(message, fix="check the id, the tenant and the prefix; `supervisor-stream tail` shows ids")
