"""The parts of the `mcp` commands. None of them is public.

The gateway knows a server only by a saved catalogue of its tools. Only the executor holds a connection to it.
"""

from supervisor_stream.sdk.adapters import needs_extra

with needs_extra("mcp"):
    import mcp  # noqa: F401
