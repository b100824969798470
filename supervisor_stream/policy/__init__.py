"""YAML in, a checked and compiled policy out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from supervisor_stream.policy.diagnostics import Diagnostic, PolicyError
from supervisor_stream.policy.model import Policy
from supervisor_stream.policy.time_formats import parse_duration, parse_time

if TYPE_CHECKING:
    from supervisor_stream.policy.loader import check_policy, load_policy, parse_policy
    from supervisor_stream.policy.schema import policy_schema

__all__ = [
    "Diagnostic",
    "Policy",
    "PolicyError",
    "check_policy",
    "load_policy",
    "parse_duration",
    "parse_policy",
    "parse_time",
    "policy_schema",
]

# These bring in the YAML, CEL and SQL parsers, which a command that only reads a duration should not wait for.
_LAZY = {"check_policy": "loader", "load_policy": "loader", "parse_policy": "loader", "policy_schema": "schema"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
