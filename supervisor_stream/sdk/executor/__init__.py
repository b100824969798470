"""The tools' side: run what the processor has granted, and report how it went."""

from supervisor_stream.sdk.executor.executor import Executor

__all__ = ["Executor"]
