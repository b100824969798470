"""Traces, metrics and logged decisions. Only what is committed is reported, and no failure here reaches a verdict."""

from supervisor_stream.processor.telemetry.gauges import PartitionStatus
from supervisor_stream.processor.telemetry.reporter import Telemetry

__all__ = ["PartitionStatus", "Telemetry"]
