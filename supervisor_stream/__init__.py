"""Supervise AI agents: every action is proposed, judged, and only then executed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supervisor_stream.kafka.connection import Connection
    from supervisor_stream.protocol.errors import SupervisorError
    from supervisor_stream.protocol.records import Action, Grant, Reply
    from supervisor_stream.sdk.errors import Failed, Unavailable
    from supervisor_stream.sdk.executor import Executor
    from supervisor_stream.sdk.worker import BlockingWorker, Worker

__all__ = [
    "Action",
    "BlockingWorker",
    "Connection",
    "Executor",
    "Failed",
    "Grant",
    "Reply",
    "SupervisorError",
    "Unavailable",
    "Worker",
]

# Loaded on first use, since every command and submodule imports this package first.
_MODULES = {
    "Action": "protocol.records",
    "BlockingWorker": "sdk.worker",
    "Connection": "kafka.connection",
    "Executor": "sdk.executor",
    "Failed": "sdk.errors",
    "Grant": "protocol.records",
    "Reply": "protocol.records",
    "SupervisorError": "protocol.errors",
    "Unavailable": "sdk.errors",
    "Worker": "sdk.worker",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
