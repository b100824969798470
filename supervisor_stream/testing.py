"""Unit-test an agent against its real policy, with a movable clock and no broker."""

try:
    from supervisor_stream.sdk.testing.supervisor import MemorySupervisor
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"The test kit needs the `testing` extra ({error.name} is not installed): install supervisor-stream[testing]."
    ) from None

__all__ = ["MemorySupervisor"]
