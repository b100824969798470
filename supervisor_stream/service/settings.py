"""Environment variables for logs and telemetry. A bad value is logged and ignored, so that verdicts still start."""

import logging
import os
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

T = TypeVar("T")

log = logging.getLogger(__name__)


def setting(name: str, kind: Any, default: T, **bounds: Any) -> T:
    """The variable as a `kind`, in any letter case. `bounds` are pydantic's, such as `ge=1`."""
    text = os.environ.get(name, "").strip().lower()
    try:
        return TypeAdapter[T](Annotated[kind, Field(**bounds)]).validate_python(text) if text else default
    except ValidationError as error:
        expected = error.errors()[0]["msg"].removeprefix("Input ").partition(", unable")[0]
        log.warning("%s %s, so %s is used.", name, expected, str(default).lower())
        return default
