"""What the environment asks of telemetry. A bad value is logged and ignored, so that verdicts still start."""

import logging
import math
import os
from typing import Literal

Signal = Literal["TRACES", "METRICS"]

_log = logging.getLogger(__name__)


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def choice(name: str, default: str, *others: str) -> str:
    value = text(name).lower() or default
    if value != default and value not in others:
        _log.warning("%s is not one of %s, so %s is used.", name, ", ".join((default, *others)), default)
        return default
    return value


def flag(name: str, *, default: bool = False) -> bool:
    spellings = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
    usual, unusual = spellings if default else reversed(spellings)
    return choice(name, *usual, *unusual) in spellings[0]


def number(name: str, default: float, least: float, most: float) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        _log.warning("%s is not a number from %s to %s, so %s is used.", name, least, most, default)
        return default
    return value


def protocol_of(signal: Signal) -> str | None:
    """How to export a signal. None unless an endpoint is named: OpenTelemetry's default of localhost is not used."""
    if flag("OTEL_SDK_DISABLED") or choice(f"OTEL_{signal}_EXPORTER", "otlp", "none") == "none":
        return None
    if not (text(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or text("OTEL_EXPORTER_OTLP_ENDPOINT")):
        return None
    own = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
    return choice(own if text(own) else "OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf", "grpc")
