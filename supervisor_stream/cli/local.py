"""`demo` and `dev`: the product on a local Kafka."""

from pathlib import Path
from typing import Annotated

import typer

from supervisor_stream.cli.console import Notifications, TraceUrl


def demo() -> None:
    """Start a local Kafka, play a planted bill and other stories through it, and exit.

    Example: supervisor-stream demo

    The first run downloads Apache Kafka (43 MB). It needs no Java or Docker.
    """
    from supervisor_stream.tools.dev.demo import demo

    demo()


def dev(
    policy: Annotated[Path, typer.Option(metavar="FILE", help="Changes are picked up while running.")] = Path(
        "policy.yaml"
    ),
    data_dir: Annotated[Path, typer.Option(metavar="DIR", help="For Kafka's data and the keys.")] = Path(".supervisor"),
    port: Annotated[int | None, typer.Option(min=1, max=65_535, help="The console's. Default: a free one.")] = None,
    kafka_port: Annotated[int | None, typer.Option(min=1, max=65_535, help="Default: a free one.")] = None,
    unsigned: Annotated[
        bool, typer.Option("--unsigned", help="Use no signatures, to write to topics by hand.")
    ] = False,
    notifications: Notifications = None,
    trace_url: TraceUrl = None,
) -> None:
    """Run a local Kafka, the processor and the console until Ctrl-C.

    Example: supervisor-stream dev --policy policy.yaml

    Budgets, escalations and the audit log survive a restart. Everything listens on 127.0.0.1 only.
    """
    from supervisor_stream.tools.dev.dev import dev

    dev(policy, data_dir, kafka_port, port, unsigned=unsigned, notifications=notifications, trace_url=trace_url)
