"""The bounds on what travels. Together they keep every record under the 1 MiB that some brokers allow."""

MAX_INPUT_BYTES = 640 * 1024
MAX_DEPTH = 32
MAX_ACTIONS = 32
MAX_NAME_LENGTH = 256
MAX_COMMENT_LENGTH = 2_000
MAX_REASON_LENGTH = 2_000
MAX_TASK_BYTES = 32 * 1024

MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_RESULT_JSON_BYTES = MAX_RESULT_BYTES + 1_024
"""So that a text of exactly that size fits, with its quotes."""
MAX_PLAIN_RESULT_BYTES = 256 * 1024
"""The most that audit keeps whole, and that an outcome may have if its grant does not say `parts`."""
PART_BYTES = 448 * 1024
"""In base64, a part is still under `MAX_INPUT_BYTES`."""

MAX_RECORD_BYTES = 960 * 1024
"""For anything the processor writes, with room left for the key and headers."""
MAX_SEALED_BYTES = 700 * 1024
"""For a grant or a reply before it is sealed, since base64 adds a third."""

MAX_CLOCK_SKEW_MS = 5 * 60_000
"""How far ahead of the processor's clock a `created_at` may be."""
