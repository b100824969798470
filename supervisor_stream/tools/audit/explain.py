"""`explain`: finding one proposal's records in the audit log, and telling its timeline in a terminal."""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from functools import partial

from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import AuditRecord, MemoryEffect, PolicyText, input_of
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.commands import Standing
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_TASK_BYTES
from supervisor_stream.protocol.records import Action, BudgetEffect
from supervisor_stream.protocol.topics import home_partition
from supervisor_stream.tools.audit.log import Extent, Log, decode
from supervisor_stream.tools.audit.origins import OriginSearch
from supervisor_stream.tools.audit.timeline import Edit, Event, Objection, Timeline, has_edit, timelines
from supervisor_stream.tools.audit.topic import AuditTopic
from supervisor_stream.tools.audit.wording import counted, selection_text, value_text, warning_text, when

MAX_RECORDS = 20_000
MAX_IDLE_RECORDS = 1_000
"""Of those that change nothing, such as a worker's polls, later ones are left out."""
_MAX_USES = 20
_MASKED = "Secrets in this input are masked here. Rules saw the real text."
_LEFT_OUT = "Its result and error are masked or left out here."
_INDENT = " " * 4
_NOTABLE_DELAY = timedelta(seconds=5)
_TITLES = {
    "proposal": "proposed",
    "repeat": "sent again",
    "status": "the agent asked for its status",
    "cancel": "the agent cancelled",
    "timeout": "timed out",
}


class UnknownProposal(SupervisorError):
    """The log has no record under this id."""


async def explain(connection: Connection, id: str, tenant: str | None = None) -> list[Timeline]:
    """The timelines under this id on the audit topic, oldest first. Raises `UnknownProposal`."""
    return await find(AuditTopic(connection), id, tenant)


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
    stories = timelines(records, partial(_with_defaults, await _policies_of(log, edits) if edits else {}))
    for story, later in zip(stories, [*stories[1:], None], strict=True):
        await _search_run(log, story, later.events[0].at if later and later.tenant == story.tenant else None)
    return stories


async def _search_run(log: Log, story: Timeline, until: datetime | None) -> None:
    """Add where its unknown targets came from, and what its standing approval has passed."""
    aimed = [(event, each) for event in story.events for each in event.objections if each.finding.targets]
    given = next((event for event in story.events if event.stands), None)
    if story.run is None or not (aimed or given):
        return
    search = OriginSearch(story.tenant, story.run, (v for _, each in aimed for v in each.finding.targets), story.id)
    needle = b'"run":' + encode(story.run)
    async with aclosing(log.read([story.events[0].partition], containing=needle)) as lists:
        async for found in lists:
            for record in filter(None, (decode(stored.value) for stored in found)):
                if aimed and (record.at, record.seq) <= (aimed[-1][0].at, aimed[-1][0].seq):
                    search.add(record)
                is_use = (record.tenant, record.standing) == (story.tenant, story.id)
                if given and is_use and record.id and given.at <= record.at <= (until or record.at):
                    story.passed.append(record.id)
    story.cut_in_run = search.cut
    for event, objection in aimed:
        origins = ((value, search.found.get(value)) for value in objection.finding.targets)
        objection.origins = {value: o for value, o in origins if o and (o.at, o.seq) <= (event.at, event.seq)}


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


def describe(timelines: list[Timeline]) -> Iterator[str]:
    if len(timelines) > 1:
        tenants = len({timeline.tenant for timeline in timelines})
        hint = f", in {tenants} tenants. --tenant picks one." if tenants > 1 else ": it was forgotten in between."
        yield f"This id was used {len(timelines)} times{hint}"
    for timeline in timelines:
        if len(timelines) > 1:
            yield from ("", "=" * 80)
        yield from _heading(timeline)
        policy, traced = None, set[str]()
        for event in timeline.events:
            yield ""
            yield f"{when(event.at)}  {_title(event)}"
            yield from (_INDENT + line for line in _details(event, timeline, traced))
            if event.policy != policy:
                yield f"{_INDENT}policy {event.policy[:19]}"
            policy = event.policy
        yield ""
        yield f"Result: {_ending(timeline)}"


def _heading(timeline: Timeline) -> Iterator[str]:
    yield f"Proposal {timeline.id}"
    facts = {name: getattr(timeline, name) for name in ("tenant", "agent", "run", "branch", "intent")}
    left_out = "(not kept: the policy had no use for it)" if timeline.task_left_out else None
    facts |= {"task": value_text(timeline.task, MAX_TASK_BYTES * 2) if timeline.task else left_out}
    facts |= {"context": timeline.context and value_text(timeline.context), "trace": timeline.trace_id}
    yield from (f"  {name:8}{value}" for name, value in facts.items() if value)
    yield from (f"  {f'step {step}':8}{_call(action)}" for step, action in enumerate(timeline.proposed))
    if not timeline.proposed and timeline.state is not None:
        yield "  The record of the proposal itself is not here: that part of the history has expired or was left out."


def _call(action: Action) -> str:
    return f"{action.name} {value_text(action.args, 2_000)}"


def _title(event: Event) -> str:
    if event.summary:
        title = f"{event.by} {event.summary}"
    elif event.kind == "outcome" and event.outcome:
        title = f"the executor reported step {event.outcome.step} {event.outcome.status}"
    elif event.kind == "look_up" and event.outcome:
        title = f"the look-up of {event.fact} for step {event.outcome.step} {_ended(event.outcome.status)}"
    elif event.look_ups_ended:
        title = f"the look-up of {', '.join(each.fact for each in event.look_ups_ended)} timed out"
    else:
        title = _TITLES.get(event.kind, "an input under this id")
    title += f", {event.times:,} times" if event.times > 1 else ""
    if event.granted_step is not None:
        title += f" -> approve: step {event.granted_step} ({event.granted_action}) is granted"
    elif event.verdict:
        title += f" -> {event.verdict}"
    elif event.look_ups:
        title += " -> checking"
    title += f" (would be {event.would_be})" if event.would_be not in (None, event.verdict) else ""
    return title + ("" if event.result == "applied" else f" [{event.result}]")


def _ended(status: str) -> str:
    return "was answered" if status == "succeeded" else f"ended as {status}"


def _details(event: Event, timeline: Timeline, traced: set[str]) -> Iterator[str]:
    """`traced` has the targets whose origins are already told."""
    if event.written_at is not None and event.at - event.written_at > _NOTABLE_DELAY:
        yield f"written at {when(event.written_at)}"
    if event.comment:
        yield f"comment: {event.comment}"
    yield from map(_edit, event.edits)
    if event.outcome is not None:
        reported = {"result": event.outcome.result, "error": event.outcome.error}
        if event.fact and event.outcome.status == "succeeded":
            yield f"facts.{event.fact} = {value_text(reported.pop('result'), 2_000)}"
        if event.cut:
            del reported["result"]
            yield f"result: {event.cut.size_bytes:,} bytes, too large to keep on audit (hash {event.cut.sha256[:12]})"
        yield from (f"{name}: {value_text(value)}" for name, value in reported.items() if value is not None)
    if event.masked:
        yield _LEFT_OUT if event.result == "ignored" and event.outcome else _MASKED
    said = (
        not event.reason
        or event.reason.startswith("Looking up ")
        or (event.objections and event.verdict not in (None, "approve") and event.kind != "review")
    )
    if not said and not (event.kind == "outcome" and event.granted_step is not None):
        yield event.reason
    for objection in event.objections:
        yield from _objection(objection, overruled=event.verdict == "approve")
        yield from _origins(objection, timeline.cut_in_run, traced)
    yield from (f"looks up {each.fact} for step {each.step}: {_call(each.action)}" for each in event.look_ups)
    if event.standing is not None:
        yield f"passed by the standing approval that {event.approved_by} gave on {event.standing}"
    if event.stands is not None:
        yield from _standing(event.stands, timeline.passed)
    if event.suggestion:
        yield from (f"suggested: {_call(action)}" for action in event.suggestion.actions)
    yield from (_budget(effect, "") for effect in event.budgets)
    yield from (_budget(effect, " if approved") for effect in event.budgets_if_approved)
    yield from map(warning_text, event.warnings)
    yield from map(_memory, event.remembered)


def _origins(objection: Objection, cut: int, traced: set[str]) -> Iterator[str]:
    for value in objection.finding.targets if objection.origins is not None else ():
        if value in traced:
            continue
        traced.add(value)
        if origin := (objection.origins or {}).get(value):
            yield f"  {value_text(value)} first appeared in {origin.text}, at {when(origin.at)}:"
            yield f"    {value_text(origin.excerpt, 1_000)}"
        else:
            unsearched = f" It lacks {counted(cut, 'large result')} of the run." if cut else ""
            yield f"  {value_text(value)} is nowhere earlier in what audit has of this run.{unsearched}"


def _standing(given: Standing, passed: list[str]) -> Iterator[str]:
    terms = [f"for {given.duration}", f"up to {counted(given.calls, 'call')}"]
    terms += [f"{name} may vary" for name in given.vary] + [f"{name} may be lower" for name in given.lower]
    yield f"standing approval: {', '.join(terms)}"
    more = f" and {len(passed) - _MAX_USES:,} more" if len(passed) > _MAX_USES else ""
    yield f"  it has passed {', '.join(passed[:_MAX_USES]) or 'no call'}{more}"


def _edit(edit: Edit) -> str:
    if edit.argument is None:
        return f"dropped step {edit.step} ({edit.action})"
    change = f"{value_text(edit.before)} -> {value_text(edit.after)}"
    return f"changed step {edit.step} ({edit.action}): {edit.argument} {change}"


def _objection(objection: Objection, *, overruled: bool) -> Iterator[str]:
    finding = objection.finding
    notes = [finding.verdict + (f" to {finding.queue}" if finding.queue else "")]
    notes += [] if finding.step is None else [f"step {finding.step}"]
    notes += ["shadow, not enforced"] if objection.shadow else ["overruled"] if overruled else []
    yield f"rule {finding.rule} ({', '.join(notes)}): {finding.reason}"
    yield from (f"  saw {name} = {value_text(value)}" for name, value in objection.values.items())


def _budget(effect: BudgetEffect, condition: str) -> str:
    name = effect.budget + (f" {value_text(effect.key)}" if effect.key else "")
    pairs = (("spent", effect.spent_before, effect.spent), ("held", effect.held_before, effect.held))
    parts = [f"{what} {value_text(a)}" + (f" -> {value_text(b)}" if a != b else "") for what, a, b in pairs]
    limit = "" if effect.limit is None else f", limit {value_text(effect.limit)}"
    return f"budget {name}{condition}: {', '.join(parts)}{limit}"


def _memory(effect: MemoryEffect) -> str:
    name = f"memory {effect.memory}" + (f" {value_text(effect.key)}" if effect.key else "")
    if effect.gap is not None:
        return f"{name} is now an error to read, because {effect.gap}"
    return f"{name}: remembered {'values too large to record' if effect.cut else value_text(effect.values)}"


def _ending(timeline: Timeline) -> str:
    if timeline.state is None:
        return "no proposal was judged under this id, in the history that is here."
    awaited = {"checking": "look-ups", "escalated": "a review", "approved": "the executor"}.get(timeline.state)
    return f"{timeline.state}{f', and waiting for {awaited}' if awaited else ''}. {timeline.reason}".rstrip()
