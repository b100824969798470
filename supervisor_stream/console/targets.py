"""The targets that nothing vouches for, each with where in its run it first appeared."""

from msgspec.structs import replace

from supervisor_stream.console import ownership
from supervisor_stream.console.access import Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.responses import Detail, ShownTarget
from supervisor_stream.tools.audit.log import decode
from supervisor_stream.tools.audit.origins import Origin, OriginSearch
from supervisor_stream.tools.audit.timeline import Timeline

_MAX_TARGETS = 20
_MAX_SEARCHED = 2_000
"""Of a run's records, since a page asks again every two seconds."""


def add_recent(console: Console, person: Person, found: Detail) -> None:
    """From the records that the console has. Call it once `found` has its findings and its timeline."""
    if not (values := _values(found)):
        return
    run = console.history.of_run(found.tenant, found.run or found.id)
    objected = [n for n, event in enumerate(run) if event.id == found.id and "action.target" in event.rules]
    before = run[: objected[-1] + 1] if objected else []
    seen = [e for e in before[-_MAX_SEARCHED:] if e.record and person.may("viewer", found.tenant, e.agent)]
    search = OriginSearch(found.tenant, found.run, values, found.id)
    for record in filter(None, (decode(event.record) for event in seen)):
        search.add(record)
    found.targets = [_shown(console, person, found, value, search.found.get(value)) for value in values]
    has_all = bool(before) and len(seen) == len(before) and console.history.complete_since_ms(found.tenant) is None
    found.whole_run_searched = has_all and not search.cut


def add_whole(console: Console, person: Person, found: Detail, story: Timeline) -> None:
    """From what `explain` found in the audit topic."""
    origins = {v: o for event in story.events for one in event.objections for v, o in (one.origins or {}).items()}
    found.targets = [_shown(console, person, found, value, origins.get(value)) for value in _values(found)]
    found.whole_run_searched = not story.cut_in_run and person.may("viewer", found.tenant)


def _values(found: Detail) -> list[str]:
    findings = found.findings or [one.finding for event in found.timeline for one in event.objections]
    return list(dict.fromkeys(value for finding in findings for value in finding.targets))[:_MAX_TARGETS]


def _shown(console: Console, person: Person, found: Detail, value: str, origin: Origin | None) -> ShownTarget:
    if origin is None or not (
        person.may("viewer", found.tenant)
        or person.may(
            "viewer", found.tenant, ownership.agent_of_proposal(console.state, console.history, found.tenant, origin.id)
        )
    ):
        return ShownTarget(value, None)
    policy = console.state.policy(found.tenant)
    # An argument that became sensitive later was recorded in the clear.
    if origin.place == "arguments" and policy and policy.action(origin.action or "").sensitive:
        origin = replace(origin, excerpt="")
    return ShownTarget(value, origin)
