"""`dev`: a whole deployment on one machine, kept in one directory."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from supervisor_stream.console.backend import Task
from supervisor_stream.console.local import LocalConsole, serve_locally
from supervisor_stream.console.notifications import load_endpoints, notifying
from supervisor_stream.console.server import trace_template
from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import load_policy
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import Key, Keyring, Role, save
from supervisor_stream.protocol.text import visible
from supervisor_stream.service.signals import interrupt_on_signals, run_until_interrupted
from supervisor_stream.tools.cluster.topics import create_topics
from supervisor_stream.tools.dev import children
from supervisor_stream.tools.dev.kafka import LocalKafka, free_port, is_free

_PARTITIONS = 2
_ROLES: tuple[Role, ...] = ("worker", "executor", "console")


def dev(
    policy: Path,
    directory: Path,
    kafka_port: int | None,
    port: int | None,
    *,
    unsigned: bool,
    notifications: Path | None = None,
    trace_url: str | None = None,
) -> None:
    """Runs until it is interrupted."""
    load_policy(policy)  # before anything slow, so that a mistake is reported at once
    tasks, trace_url = notifying(load_endpoints(notifications) if notifications else []), trace_template(trace_url)
    directory = directory.absolute()
    silence_client_logs()
    interrupt_on_signals()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            (directory / ".gitignore").write_text("*\n")
    except OSError as error:
        raise SupervisorError(f"Cannot keep data in {directory}: {error.strerror}.") from None
    print("Starting Kafka, the processor and the console ...", flush=True)
    with suppress(KeyboardInterrupt), LocalKafka(directory / "kafka", kafka_port or _port(directory, "kafka")) as kafka:
        connection = Connection(kafka.broker)
        create_topics(connection, _PARTITIONS)
        _make_keys(directory)
        port = port or _port(directory, "console")
        run_until_interrupted(_serve(connection, policy, directory, port, unsigned, tasks, trace_url))
    print(f"Stopped. The data stays in {_short(directory)}.")


def _port(directory: Path, name: str) -> int:
    """Last time's if it is free, so that other terminals and browser tabs keep working."""
    with suppress(OSError, ValueError):
        if is_free(port := int((directory / f"{name}.port").read_text())):
            return port
    return free_port()


def _make_keys(directory: Path) -> None:
    new = not (directory / "keyring.json").exists()
    if new:
        save(Keyring.create(), directory / "keyring.json")
    for role in _ROLES:
        if new or not (directory / f"{role}.key").exists():
            save(Keyring.load(directory / "keyring.json").issue(role), directory / f"{role}.key")


async def _serve(
    connection: Connection,
    policy: Path,
    directory: Path,
    port: int,
    unsigned: bool,
    tasks: list[Task],
    trace_url: str | None,
) -> None:
    keyring = None if unsigned else directory / "keyring.json"
    key = None if unsigned else Key.load("console", directory / "console.key")
    async with (
        children.processor(connection, policy, keyring, _show) as processor,
        serve_locally(connection, key, port=port, tasks=tasks, trace_url=trace_url) as console,
    ):
        (directory / "kafka.port").write_text(connection.broker.rpartition(":")[2])
        (directory / "console.port").write_text(str(port))
        _write_environment(directory, connection, console, unsigned)
        env_file = shlex.quote(_short(directory / "env"))
        print(
            f"\nReady. Changes to {policy} take effect as you save them. Ctrl-C stops everything.\n\n"
            f"  Kafka     {connection.broker}\n"
            f"  Console   {console.link()}\n\n"
            f"In another terminal, run `source {env_file}`, then your agent and executor.\n",
            flush=True,
        )
        await processor.wait()
        raise processor.failure()


def _write_environment(directory: Path, connection: Connection, console: LocalConsole, unsigned: bool) -> None:
    # Empty values undo what an earlier run, or a real deployment's settings, left in the shell.
    settings = {
        "BROKER": connection.broker,
        "PREFIX": "",
        "UNSIGNED": "true" if unsigned else "",
        "WORKER_KEY": "" if unsigned else directory / "worker.key",
        "EXECUTOR_KEY": "" if unsigned else directory / "executor.key",
        "PUBLIC_KEYS": "" if unsigned else directory / "executor.key",
        "CONSOLE_URL": console.url,
        "TOKEN": console.token(),
    }
    lines = [
        f"export SUPERVISOR_{name}={shlex.quote(str(value))}\n" if value else f"unset SUPERVISOR_{name}\n"
        for name, value in settings.items()
    ]
    (directory / "env").touch(0o600)
    (directory / "env").write_bytes(os.fsencode("".join(lines)))


def _show(event: dict[str, str]) -> None:
    message = event.get("message", "")
    if event.get("level") != "info" or "reloaded" in message:
        print(visible("\n".join(filter(None, [message, event.get("cause")])), keep="\n"), flush=True)


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
