"""Telling people about what waits for them: escalations, and steps that are `unknown`."""

from supervisor_stream.console.notifications.endpoints import load_endpoints
from supervisor_stream.console.notifications.notifier import notifying

__all__ = ["load_endpoints", "notifying"]
