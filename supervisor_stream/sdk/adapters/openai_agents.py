"""Agents of the OpenAI Agents SDK under supervision."""

from supervisor_stream.sdk.adapters.extras import require

require("openai-agents", "agents")

from supervisor_stream.sdk.adapters.openai_agents_agent import escalation, release_reviewed, supervise  # noqa: E402
from supervisor_stream.sdk.adapters.openai_agents_tools import serve  # noqa: E402

__all__ = ["escalation", "release_reviewed", "serve", "supervise"]
