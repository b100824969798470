"""LangChain and LangGraph agents under supervision."""

from supervisor_stream.sdk.adapters.extras import require

require("langchain", "langchain", "langgraph")

from supervisor_stream.sdk.adapters.langchain_agent import SupervisedToolNode, SupervisorMiddleware  # noqa: E402
from supervisor_stream.sdk.adapters.langchain_tools import serve  # noqa: E402

__all__ = ["SupervisedToolNode", "SupervisorMiddleware", "serve"]
