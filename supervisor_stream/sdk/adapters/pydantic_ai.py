"""Pydantic AI agents under supervision."""

from supervisor_stream.sdk.adapters.extras import require

require("pydantic-ai", "pydantic_ai")

from supervisor_stream.sdk.adapters.pydantic_ai_agent import Supervision  # noqa: E402
from supervisor_stream.sdk.adapters.pydantic_ai_tools import serve  # noqa: E402

__all__ = ["Supervision", "serve"]
