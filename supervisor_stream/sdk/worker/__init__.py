"""The agent's side: propose actions, and hear what became of them. A worker never runs a tool."""

from supervisor_stream.sdk.worker.blocking import BlockingWorker
from supervisor_stream.sdk.worker.worker import Worker

__all__ = ["BlockingWorker", "Worker"]
