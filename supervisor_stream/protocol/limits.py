"""The bounds on what travels. Together they keep every output under a broker's default 1 MiB."""

MAX_INPUT_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_ACTIONS = 32
MAX_NAME_LENGTH = 256
MAX_COMMENT_LENGTH = 2_000
MAX_REASON_LENGTH = 2_000

MAX_RESULTS_BYTES = 256 * 1024
"""For all the steps of one plan together."""

MAX_RECORD_BYTES = 960 * 1024
"""For anything the processor writes, with room left for the key and headers."""

MAX_CLOCK_SKEW_MS = 5 * 60_000
"""How far ahead of the processor's clock a `created_at` may be."""
