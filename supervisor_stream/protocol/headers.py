"""The Kafka headers that the protocol uses."""

import re
from collections.abc import Sequence

Headers = Sequence[tuple[str, bytes | None]]

KEY = "supervisor-key"
"""On an input, the name of the key that signed it. On a grant or audit record, the signing generation."""
SIGNATURE = "supervisor-signature"
PROOF = "supervisor-proof"
"""On a grant: its path to the root of the Merkle tree that the signature covers."""
ORIGIN = "supervisor-origin"
"""`topic/partition/offset` where a forwarded input first landed."""
BROADCAST = "supervisor-broadcast"
"""On a command for every tenant: the sender has put a copy on every partition, so the processor need not."""
TRACEPARENT = "traceparent"

_TRACEPARENT = re.compile(rb"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def traceparent(value: bytes | None) -> str | None:
    """The header's text if it is well formed. A broken one only starts a new trace."""
    return value.decode() if value and _TRACEPARENT.fullmatch(value) else None
