"""A result that is more than its value.

A framework's tool may return an artifact beside its value, or types that JSON lacks. An executor then sends
`{"value": ..., "supervisor_stream": {"proposal": ID, ...}, ...}`, and a policy still reads the value as `result`.
The proposal's id is what a stranger cannot know, so a document that a tool has fetched never passes for a wrapping.
"""

from typing import Any

MARK = "supervisor_stream"


def is_wrapped(result: Any, proposal: str) -> bool:
    mark = result.get(MARK) if isinstance(result, dict) and "value" in result else None
    return isinstance(mark, dict) and mark.get("proposal") == proposal


def value_of(result: Any, proposal: str) -> Any:
    return result["value"] if is_wrapped(result, proposal) else result
