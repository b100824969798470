"""Which policy is in force on which partitions, since when, and what failed to take its place."""

from collections import defaultdict
from difflib import unified_diff
from functools import lru_cache

from msgspec.structs import asdict

from supervisor_stream.console.access import Denied, Person
from supervisor_stream.console.backend import Console
from supervisor_stream.console.ledger import PolicyChange
from supervisor_stream.console.policy_text import text_for
from supervisor_stream.console.reports import FileNotLoaded, PolicyInForce, ShownPolicy
from supervisor_stream.console.state import StateView
from supervisor_stream.core.entries import PolicyEntry
from supervisor_stream.protocol.records import EVERY_TENANT
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.protocol.topics import home_partition


def partitions_of(state: StateView, person: Person, tenant: str | None = None) -> set[int]:
    """Those on which the tenant that is asked for, or else any of the person's, can live."""
    if tenant:
        person.require_some("viewer", tenant)
    patterns = [tenant] if tenant else person.tenants["viewer"]
    if any("*" in pattern for pattern in patterns):
        return set(range(state.partitions))
    return {home_partition(name, state.partitions) for name in patterns}


def count_problems(state: StateView, person: Person) -> int:
    """Files that were not loaded, and policies beyond the first."""
    entries = _entries(state, partitions_of(state, person)).values()
    return len({entry.not_loaded.errors for entry in entries if entry.not_loaded}) + max(
        len({entry.hash for entry in entries}) - 1, 0
    )


def in_force(console: Console, person: Person, tenant: str | None, wanted_hash: str | None) -> ShownPolicy:
    """The one with that hash, else the one that most partitions have."""
    entries = _entries(console.state, partitions_of(console.state, person, tenant))
    by_hash: dict[str, list[int]] = defaultdict(list)
    for partition, entry in entries.items():
        by_hash[entry.hash].append(partition)
    if not by_hash:
        raise Denied(404, "No processor has loaded a policy yet.")
    if wanted_hash and wanted_hash not in by_hash:
        raise Denied(404, f"The policy {wanted_hash[:80]} is not in force.")
    chosen = wanted_hash or max(by_hash, key=lambda name: (len(by_hash[name]), entries[by_hash[name][0]].written_ms))

    def summary(name: str) -> PolicyInForce:
        changes = _changes(console, name, by_hash[name])
        written_ms = max(entries[partition].written_ms for partition in by_hash[name])
        return PolicyInForce(
            hash=name,
            partitions=by_hash[name],
            since=changes[-1].at if changes else None,
            written_at=from_ms(written_ms) if written_ms else None,
        )

    reach, whole = person.reach["viewer"], person.may("viewer", EVERY_TENANT)
    text, before = (
        text_for(entries[by_hash[chosen][0]].text, reach).text,
        _changes(console, chosen, by_hash[chosen])[:-1],
    )
    return ShownPolicy(
        **asdict(summary(chosen)),
        text=text,
        whole=whole,
        previous=before[0].hash if before else None,
        difference=_difference(text_for(before[0].text, reach).text, text) if before else [],
        others=[summary(name) for name in by_hash if name != chosen],
        not_loaded=_not_loaded(entries, whole=whole),
    )


def _entries(state: StateView, partitions: set[int]) -> dict[int, PolicyEntry]:
    return {partition: entry for partition, entry in sorted(state.policy_entries.items()) if partition in partitions}


def _changes(console: Console, policy_hash: str, partitions: list[int]) -> list[PolicyChange]:
    """The change to this policy, after the one before it, on the partition that took it first."""
    known = (list(console.ledger.policies.get(partition, ())) for partition in partitions if console.ledger_ready)
    ending_so = [changes for changes in known if changes and changes[-1].hash == policy_hash]
    return min(ending_so, key=lambda changes: changes[-1].at, default=[])


@lru_cache(maxsize=32)
def _difference(before: str, after: str) -> list[str]:
    return list(unified_diff(before.split("\n"), after.split("\n"), n=2, lineterm=""))[2:]


def _not_loaded(entries: dict[int, PolicyEntry], *, whole: bool) -> list[FileNotLoaded]:
    found: dict[str | None, FileNotLoaded] = {}
    for partition, entry in entries.items():
        if entry.not_loaded is not None:
            errors, since = entry.not_loaded.errors if whole else None, from_ms(entry.not_loaded.since_ms)
            failure = found.setdefault(errors, FileNotLoaded(partitions=[], since=since, errors=errors))
            failure.partitions.append(partition)
            failure.since = min(failure.since, since)
    return list(found.values())
