"""`topics create`, `acls` and `doctor`."""

import dataclasses
import re
from enum import StrEnum
from typing import Annotated

import typer

from supervisor_stream.cli.options import Broker, Json, Prefix, text
from supervisor_stream.cli.output import print_json
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.text import visible
from supervisor_stream.protocol.topics import Names

_UNITS_MS = {"h": 3_600_000, "d": 86_400_000}
_COLOURS = {"problem": "red", "unchecked": "magenta", "warning": "yellow"}

Roles = Annotated[
    list[str] | None,
    typer.Option(
        "--role",
        metavar="ROLE=USER",
        show_default=False,
        help="A role and its Kafka user; repeat it. Roles: processor, worker, executor:NAME, console, halt, "
        "auditor, admin. With no user, it is PREFIXsupervisor-ROLE.",
    ),
]
Partitions = Annotated[
    int | None,
    typer.Option(min=1, max=10_000, show_default=False, help="Per topic. Default: as the existing topics, else 12."),
]
ClusterArn = Annotated[
    str, typer.Option(metavar="NAME", show_default=False, help="The MSK cluster's ARN, for IAM policies.")
]
AuditRetention = Annotated[str, typer.Option(help="How long `audit` is kept: 400d, 12h or forever.")]
Replicas = Annotated[
    int | None, typer.Option(min=1, show_default=False, help="Default: 3, or as many as there are brokers.")
]
LeaveOut = Annotated[
    list[str] | None,
    typer.Option(
        metavar="SETTING",
        show_default=False,
        help="A topic setting to leave to the broker; repeat it. One that the broker refuses by name is left anyway.",
    ),
]


class AclFormat(StrEnum):
    KAFKA_ACLS = "kafka-acls"
    STRIMZI = "strimzi"
    IAM = "iam"


topics = typer.Typer(help="Create the topics.")


@topics.command()
def create(
    broker: Broker = None,
    prefix: Prefix = None,
    partitions: Partitions = None,
    replicas: Replicas = None,
    audit_retention: AuditRetention = "forever",
    leave_out: LeaveOut = None,
    as_json: Json = False,
) -> None:
    """Create the topics that are missing; safe to repeat.

    Example: supervisor-stream topics create --broker localhost:9092 --prefix prod.
    """
    from supervisor_stream.tools.cluster.topics import create_topics

    connection = Connection.from_env(broker, prefix)
    report = create_topics(
        connection,
        partitions,
        replicas=replicas,
        audit_retention_ms=retention_ms(audit_retention),
        leave_out=leave_out or (),
    )
    if as_json:
        print_json(report)
        return
    for state, names in (("exists ", report.existing), ("created", report.created)):
        for name in names:
            print(f"{state}  {name}")
    if report.created:
        print(
            f"Created {len(report.created)} topic(s): {report.partitions} partition(s), "
            f"{report.replicas} replica(s), minimum ISR {report.min_isr}."
        )
    else:
        print(f"Nothing to do: all topics exist, with {report.partitions} partition(s).")
    for warning in report.warnings:
        typer.echo(f"warning: {warning}", err=True)


def retention_ms(given: str) -> int | None:
    if given == "forever":
        return None
    if match := re.fullmatch(r"([1-9][0-9]{0,5})([hd])", given):
        return int(match[1]) * _UNITS_MS[match[2]]
    raise SupervisorError(f"{given!r} is not a retention.", fix="write days or hours, as in 400d or 12h, or `forever`")


def acls(
    role: Roles = None,
    prefix: Prefix = None,
    partitions: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10_000,
            show_default=False,
            help="The topics' count: each has a transactional id. Default: 12; with --apply, as the existing topics.",
        ),
    ] = None,
    output: Annotated[AclFormat, typer.Option("--format", help="How to print them.")] = AclFormat.KAFKA_ACLS,
    strimzi_cluster: Annotated[str, typer.Option(help="The Kafka resource that the users belong to.")] = "kafka",
    cluster_arn: ClusterArn = "",
    apply: Annotated[bool, typer.Option("--apply", help="Add them to the broker. Removes none.")] = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Print or apply the least ACLs that each role needs.

    Example: supervisor-stream acls --prefix prod. --role processor --role worker=agents --role executor:payments
    """
    from supervisor_stream.tools.cluster.acls import (
        apply_acls,
        as_iam_policy,
        as_script,
        as_strimzi,
        needed_by_all,
        parse_holders,
    )
    from supervisor_stream.tools.cluster.topics import DEFAULT_PARTITIONS, partitions_to_expect

    names = Names(prefix or "")
    holders = parse_holders(role or [], names)
    connection = Connection.from_env(broker, prefix) if apply else None
    if connection:
        partitions = partitions_to_expect(connection, partitions)
    partitions = partitions or DEFAULT_PARTITIONS
    needed = needed_by_all(holders, names, partitions)
    added = apply_acls(connection, needed) if connection else []
    if as_json:
        new = set(added)
        listed = [dataclasses.asdict(acl) | ({"added": acl in new} if apply else {}) for acl in needed]
        print_json({"partitions": partitions, "acls": listed})
    elif apply:
        for holder in holders:
            print(f"{holder.title}: {visible(holder.principal)}")
        print(f"Added {len(added)} ACL(s) for {partitions} partition(s); {len(needed) - len(added)} were there.")
    elif output is AclFormat.IAM:
        if len(holders) != 1:
            raise SupervisorError("An IAM policy is for one role.", fix="give one --role")
        print(as_iam_policy(holders[0], names, partitions, cluster_arn), end="")
    elif output is AclFormat.STRIMZI:
        print(as_strimzi(holders, names, partitions, strimzi_cluster), end="")
    else:
        print(as_script(holders, names, partitions, broker), end="")


def doctor(
    broker: Broker = None,
    prefix: Prefix = None,
    role: Roles = None,
    policy: Annotated[str | None, text("Check that `replies` is kept for this policy's `retention`.", "FILE")] = None,
    executor_key: Annotated[str | None, text("Check whether this key must be issued again.", "FILE")] = None,
    keyring: Annotated[str | None, text("Check that key against this keyring too.", "FILE")] = None,
    as_json: Json = False,
) -> None:
    """Check that the topics keep what is committed, and that nobody can go round the processor.

    Example: supervisor-stream doctor --broker kafka:9093 --prefix prod. --role worker=agents

    It changes nothing. It exits 1 if it finds a problem, or lacks the right to check something.
    """
    from supervisor_stream.policy import load_policy
    from supervisor_stream.protocol.keys import Key, Keyring
    from supervisor_stream.tools.cluster.acls import parse_holders
    from supervisor_stream.tools.cluster.doctor import examine

    connection = Connection.from_env(broker, prefix)
    diagnosis = examine(
        connection,
        parse_holders(role, connection.names) if role else [],
        retention_ms=load_policy(policy).retention_ms if policy else 0,
        executor_key=Key.load("executor", executor_key) if executor_key else None,
        keyring=Keyring.load(keyring) if executor_key and keyring else None,
    )
    if as_json:
        print_json(diagnosis)
    else:
        for finding in diagnosis.findings:
            typer.echo(f"{typer.style(finding.level, fg=_COLOURS[finding.level])}: {visible(finding.message)}")
            typer.echo("  fix: " + visible(finding.fix, keep="\n").replace("\n", "\n       ") + "\n")
        count = {level: sum(finding.level == level for finding in diagnosis.findings) for level in _COLOURS}
        typer.echo(
            f"Examined as {visible(diagnosis.principal)}: "
            f"{count['problem']} problem(s), {count['unchecked']} unchecked, {count['warning']} warning(s)."
        )
    raise typer.Exit(0 if diagnosis.ok else 1)
