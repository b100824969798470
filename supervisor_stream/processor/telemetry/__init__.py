"""Traces, metrics and logs. Only what has been committed is reported, and no failure here reaches a verdict."""

from supervisor_stream.processor.telemetry.gauges import PartitionStatus
from supervisor_stream.processor.telemetry.logs import configure_logging
from supervisor_stream.processor.telemetry.reporter import Telemetry

__all__ = ["PartitionStatus", "Telemetry", "configure_logging"]
