"""(state, input, time) in, (changes, records) out. No I/O, clock or randomness."""

from supervisor_stream.core.context import Batch, Input
from supervisor_stream.core.engine import Engine
from supervisor_stream.core.outbox import Output
from supervisor_stream.core.vault import Vault

__all__ = ["Batch", "Engine", "Input", "Output", "Vault"]
