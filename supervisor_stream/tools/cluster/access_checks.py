"""What `doctor` looks for in ACLs: any way round the processor. Nothing here talks to Kafka."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from supervisor_stream.kafka.admin import CLUSTER, Acl, Resource
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.topics import Names
from supervisor_stream.tools.cluster.acls import (
    ROLES,
    Holder,
    default_user,
    kafka_acls_arguments,
    needed_by,
    needed_by_all,
)
from supervisor_stream.tools.cluster.checks import ClusterFinding, Level, quoted

EVERYONE = "User:*"
_OPEN_BY_DEFAULT = "allow.everyone.if.no.acl.found"
_IMPLIED_BY = {"Describe": ("Read", "Write", "Delete", "Alter"), "DescribeConfigs": ("AlterConfigs",)}


@dataclass(frozen=True, slots=True)
class _Right:
    """Something that only the roles which need it should be able to do."""

    level: Level
    operation: str
    resource: Resource


def check_access(
    acls: Sequence[Acl], named: Sequence[Holder], names: Names, partitions: int, broker: Mapping[str, str | None] | None
) -> Iterator[ClusterFinding]:
    """`named` are the users that the caller gave; `broker` holds the broker's settings, if they could be read.

    This follows Kafka's StandardAuthorizer: a rule covers a resource by its name, by `*` or by a prefix; `User:*`
    is everyone; `All` is every operation; a deny beats an allow; and a resource that no rule covers is open to
    all if `allow.everyone.if.no.acl.found` is set.
    """
    holders = [*named, *_default_holders(acls, named, names)]
    rights = list(_guarded_rights(holders, names, partitions))
    yield from _check_excess(acls, holders, rights, needed_by_all(holders, names, partitions))
    yield from _check_uncovered(acls, rights, broker)
    yield from _check_super_users(holders, broker)
    principals = {acl.principal for acl in acls}
    for holder in holders:
        if holder in named or holder.principal in principals:
            yield from _check_lacking(acls, holder, needed_by(holder, names, partitions))


def _default_holders(acls: Sequence[Acl], named: Sequence[Holder], names: Names) -> Iterator[Holder]:
    """For roles that the caller did not name, the users that `acls` would have named."""
    unnamed = [role for role in ROLES if all(holder.role != role for holder in named)]
    yield from (Holder(role, default_user(names, role)) for role in unnamed if role != "executor")
    if "executor" in unnamed:
        start = f"User:{default_user(names, 'executor')}-"
        for principal in sorted({acl.principal for acl in acls if acl.principal.startswith(start)}):
            yield Holder("executor", principal.removeprefix("User:"), principal.removeprefix(start))


def _guarded_rights(holders: Sequence[Holder], names: Names, partitions: int) -> Iterator[_Right]:
    for short_name in topics.ALL:
        topic = Resource("topic", names.topic(short_name))
        # A stranger's proposal is still judged; any other record is believed, or disrupts those who check it.
        yield _Right("warning" if short_name == topics.PROPOSALS else "problem", "Write", topic)
        yield from (_Right("warning", operation, topic) for operation in ("Read", "Delete", "Alter", "AlterConfigs"))
    groups = [names.processor_group, *(names.executor_group(h.executor) for h in holders if h.executor)]
    for group in dict.fromkeys(groups):
        # Read lets a client join the group and move its offsets.
        yield _Right("problem", "Read", Resource("group", group))
        yield _Right("warning", "Delete", Resource("group", group))
    yield _Right("warning", "Read", Resource("group", names.notifications_group))
    for number in range(partitions):
        yield _Right("problem", "Write", Resource("transactional-id", names.transactional_id(number)))
    yield from (_Right("warning", operation, CLUSTER) for operation in ("Alter", "AlterConfigs", "ClusterAction"))


def _covers(acl: Acl, resource: Resource) -> bool:
    if acl.resource.kind != resource.kind:
        return False
    return resource.name.startswith(acl.resource.name) if acl.prefixed else acl.resource.name in (resource.name, "*")


def _allowing(acls: Sequence[Acl], operation: str, resource: Resource) -> list[Acl]:
    """The rules that allow an operation and that no deny cancels in full."""
    covering = [acl for acl in acls if _covers(acl, resource)]
    denies = [acl for acl in covering if not acl.allow and acl.operation in (operation, "All")]
    return [
        acl
        for acl in covering
        if acl.allow
        and acl.operation in (operation, "All", *_IMPLIED_BY.get(operation, ()))
        and not any(deny.principal in (acl.principal, EVERYONE) and deny.host in (acl.host, "*") for deny in denies)
    ]


def _check_excess(
    acls: Sequence[Acl], holders: Sequence[Holder], rights: Sequence[_Right], needed: Sequence[Acl]
) -> Iterator[ClusterFinding]:
    expected = set(needed)
    excess: dict[Acl, list[_Right]] = {}
    for right in rights:
        for acl in _allowing(acls, right.operation, right.resource):
            if Acl(acl.principal, right.operation, right.resource) not in expected:
                excess.setdefault(acl, []).append(right)
    # Operators may hold administrative rights. The deployment's own programs, and the public, may not.
    untrusted = {EVERYONE, "User:ANONYMOUS", *(holder.principal for holder in holders if holder.role != "admin")}
    by_principal: dict[tuple[str, Level], dict[Acl, list[_Right]]] = {}
    for acl, granted in excess.items():
        grave = any(
            right.level == "problem" or (acl.principal in untrusted and right.operation not in ("Read", "Write"))
            for right in granted
        )
        by_principal.setdefault((acl.principal, "problem" if grave else "warning"), {})[acl] = granted
    for (principal, level), rules in sorted(by_principal.items()):
        yield _excess_finding(level, principal, rules, holders)


def _excess_finding(
    level: Level, principal: str, rules: Mapping[Acl, list[_Right]], holders: Sequence[Holder]
) -> ClusterFinding:
    granted = list(dict.fromkeys(right for rights in rules.values() for right in rights))
    roles = [holder.title for holder in holders if holder.principal == principal]
    who = "Everyone (User:*)" if principal == EVERYONE else principal + (f" ({', '.join(roles)})" if roles else "")
    message = f"{who} may {_listed([Acl(principal, right.operation, right.resource) for right in granted])}."
    if any(right.resource == CLUSTER and right.operation == "Alter" for right in granted):
        message += " With Alter on the cluster it can change ACLs, and so give itself any right."
    alike: dict[Acl, list[Resource]] = {}
    for acl in rules:
        alike.setdefault(replace(acl, resource=Resource(acl.resource.kind, "")), []).append(acl.resource)
    fixes = [f"kafka-acls.sh {kafka_acls_arguments('remove', acl, resources)}" for acl, resources in alike.items()]
    if any(acl.prefixed or acl.resource.name == "*" for acl in rules):
        fixes.append("(a wildcard or prefix may serve other topics too: narrow it, or add a deny for these)")
    if not roles and principal != EVERYONE:
        fixes.append(f"or, if it holds a role here, say so: --role ROLE={principal.removeprefix('User:')}")
    return ClusterFinding(level, "acl.excess", message, "\n".join(fixes))


def _check_uncovered(
    acls: Sequence[Acl], rights: Sequence[_Right], broker: Mapping[str, str | None] | None
) -> Iterator[ClusterFinding]:
    # The broker lists its authorizer's settings if they are set, but hides their values.
    if broker is not None and (_OPEN_BY_DEFAULT not in broker or broker[_OPEN_BY_DEFAULT] == "false"):
        return
    resources = dict.fromkeys(right.resource for right in rights)
    if bare := [resource for resource in resources if not any(_covers(acl, resource) for acl in acls)]:
        certain = broker is not None and broker[_OPEN_BY_DEFAULT] == "true"
        uncovered = "; ".join(_named(list(alike)) for _, alike in groupby(bare, lambda resource: resource.kind))
        doubt = "could not be read" if broker is None else "is set, to a value that the broker hides"
        yield ClusterFinding(
            "problem" if certain else "unchecked",
            "acl.open_by_default",
            f"No ACL covers {uncovered}. {_OPEN_BY_DEFAULT} "
            + ("is true, so anyone may use them." if certain else f"{doubt}; if it is true, anyone may use them."),
            f"run `supervisor-stream acls --apply`, or remove {_OPEN_BY_DEFAULT} from the brokers' settings",
        )


def _check_super_users(holders: Sequence[Holder], broker: Mapping[str, str | None] | None) -> Iterator[ClusterFinding]:
    if broker is None or "super.users" not in broker:
        return
    users = [user.strip() for user in (broker["super.users"] or "").split(";") if user.strip()]
    ours = {"User:ANONYMOUS", *(holder.principal for holder in holders if holder.role != "admin")}
    yield ClusterFinding(
        "problem" if ours.intersection(users) else "warning",
        "acl.super_users",
        f"Super users may write any topic, whatever the ACLs say: {', '.join(users) or 'the broker hides who'}.",
        "check that `super.users` names only brokers and cluster administrators: no role here, nor User:ANONYMOUS",
    )


def _check_lacking(acls: Sequence[Acl], holder: Holder, needed: Sequence[Acl]) -> Iterator[ClusterFinding]:
    # Seen from one user, a rule for everyone is a rule for that user.
    own = [replace(acl, principal=holder.principal) for acl in acls if acl.principal in (holder.principal, EVERYONE)]
    if lacking := [acl for acl in needed if not _allowing(own, acl.operation, acl.resource)]:
        yield ClusterFinding(
            "problem",
            "acl.lacking",
            f"{holder.principal} ({holder.title}) needs to {_listed(lacking)}, which the ACLs do not allow.",
            f"run `supervisor-stream acls --apply --role {holder.title}={holder.user}`, and remove any deny on these",
        )


def _listed(acls: Sequence[Acl]) -> str:
    """As in "Read, Write topics `a`, `b`; Read group `c`"."""
    resources: dict[tuple[str, str], list[Resource]] = {}
    for acl in acls:
        resources.setdefault((acl.operation, acl.resource.kind), []).append(acl.resource)
    operations: dict[str, list[str]] = {}
    for (operation, _), alike in resources.items():
        operations.setdefault(_named(alike), []).append(operation)
    return "; ".join(f"{', '.join(verbs)} {objects}" for objects, verbs in operations.items())


def _named(alike: Sequence[Resource]) -> str:
    first, kind = alike[0], alike[0].kind
    if len(alike) == 1:
        return str(first)
    if kind == "transactional-id":
        return f"{len(alike)} transactional ids such as `{first.name}`"
    return f"{kind}s {quoted(resource.name for resource in alike)}"
