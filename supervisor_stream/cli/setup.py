"""`setup`: all that a deployment needs, in one go."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from supervisor_stream.cli.cluster import (
    AuditRetention,
    ClusterArn,
    LeaveOut,
    Partitions,
    Replicas,
    Roles,
    retention_ms,
)
from supervisor_stream.cli.keys import patterns
from supervisor_stream.cli.options import Broker, Json, Prefix
from supervisor_stream.cli.output import print_json
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.protocol.text import visible


class SignIn(StrEnum):
    NONE = "none"
    SCRAM_SHA_512 = "scram-sha-512"
    SCRAM_SHA_256 = "scram-sha-256"
    PLAIN = "plain"
    TLS = "tls"
    OAUTH = "oauth"
    AWS_MSK_IAM = "aws-msk-iam"


def setup(
    image: Annotated[str, typer.Option(metavar="NAME", show_default=False, help="Where you pushed the image.")],
    policy: Annotated[Path, typer.Option(metavar="FILE", help="It says which executors there are.")] = Path(
        "policy.yaml"
    ),
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the keys and files go. Back it up.")] = Path("deploy"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what it would do, and change nothing.")] = False,
    broker: Broker = None,
    prefix: Prefix = None,
    auth: Annotated[
        SignIn | None, typer.Option(show_default=False, help="How the roles sign in to Kafka. Default: as you do.")
    ] = None,
    role: Roles = None,
    tenants: Annotated[
        str, typer.Option(help="For workers' and executors' keys: names or patterns, with commas.")
    ] = "*",
    agents: Annotated[str, typer.Option(metavar="GLOB", help="For the workers' key: the same.")] = "*",
    partitions: Partitions = None,
    replicas: Replicas = None,
    audit_retention: AuditRetention = "forever",
    leave_out: LeaveOut = None,
    cluster_arn: ClusterArn = "",
    as_json: Json = False,
) -> None:
    """Make the topics, Kafka users, ACLs, keys, Secrets and the chart's values; safe to repeat.

    Example: supervisor-stream setup --broker kafka:9093 --prefix prod. --image registry.example.com/supervisor-stream

    Run it as an administrator of the Kafka cluster. It never replaces a key or a password. It exits 1 if it needs
    credentials that only your provider can make, and says which files to put them in.
    """
    from supervisor_stream.policy import load_policy
    from supervisor_stream.tools.cluster.acls import Holder
    from supervisor_stream.tools.cluster.layout import Layout, auth_of
    from supervisor_stream.tools.cluster.setup import Setup

    connection = Connection.from_env(broker, prefix)
    work = Setup(
        layout=Layout(out, connection, auth.value if auth else auth_of(connection)),
        image=image,
        policy=load_policy(policy),
        roles=role or (),
        tenants=patterns(tenants, "--tenants"),
        agents=patterns(agents, "--agents"),
        partitions=partitions,
        replicas=replicas,
        audit_retention_ms=retention_ms(audit_retention),
        leave_out=leave_out or (),
        cluster_arn=cluster_arn,
        dry_run=dry_run,
    )
    steps = []
    for step in work.run():
        steps.append(step)
        if not as_json:
            print(f"{'to make' if dry_run and step.state == 'made' else step.state:8} {visible(step.what)}")
    complete = all(step.state != "needed" for step in steps)
    if as_json:
        print_json({"complete": complete, "dry_run": dry_run, "steps": [step._asdict() for step in steps]})
    elif not complete:
        print("\nPut each password, client secret or certificate in its file, and run this again.")
    elif dry_run:
        print("\nNothing was changed.")
    else:
        own = [h for h in work.holders if h != Holder.parse(h.title, connection.names)]
        # `doctor` expects default executors only if it is told of none.
        named = [h for h in work.holders if h in own or (h.executor and any(each.executor for each in own))]
        roles = [f"--role={holder.title}={holder.user}" for holder in named]
        place = ["--broker", connection.broker, "--prefix", connection.prefix]
        values = ["--values", str(work.layout.values), "--set-file", f"policy={policy}"]
        print(f"\nBack up {out}: it holds the keyring. Next:")
        for words in (
            ["kubectl", "create", "--filename", str(out / "kubernetes")],
            ["helm", "install", "supervisor", "./helm", *values, "--wait"],
            ["supervisor-stream", "doctor", *place, "--policy", str(policy), *roles],
        ):
            print("  " + visible(shlex.join(words)))
    raise typer.Exit(0 if complete else 1)
