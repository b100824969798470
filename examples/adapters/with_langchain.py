"""A LangChain agent under supervision. Run it with `serve` for the executor, and with an amount for the agent."""

import sys
import uuid
from typing import Any

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import tracing_context

from supervisor_stream import BlockingWorker, Executor
from supervisor_stream.sdk.adapters.langchain import SupervisorMiddleware, serve


@tool
def refund(customer: str, amount: float) -> dict:
    """Give a customer money back."""
    return {"refunded": amount}


class Scripted(BaseChatModel):
    """Stands in for a model: it asks for the refund, then repeats what it was told."""

    _llm_type: str = "scripted"

    def bind_tools(self, tools: Any, **_: Any) -> BaseChatModel:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if isinstance(last := messages[-1], ToolMessage):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(last.text))])
        call = {"id": "call_0", "name": "refund", "args": {"customer": "c-9", "amount": float(last.text)}}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


def converse(agent: Any, prompt: str) -> None:
    config = {"configurable": {"thread_id": str(uuid.uuid4())}}
    with tracing_context(enabled=False):
        result = agent.invoke({"messages": [prompt]}, config)
        while pauses := result.get("__interrupt__"):
            input(f"{pauses[0].value['reason']} Press Enter once it has been reviewed.")
            result = agent.invoke(None, config)
    print(result["messages"][-1].text)


def main(prompt: str) -> None:
    model = Scripted()
    with BlockingWorker(agent="support") as worker:
        supervisor = SupervisorMiddleware(worker, pause_after=0)
        agent = create_agent(model, [refund], middleware=[supervisor], checkpointer=InMemorySaver())
        converse(agent, prompt)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve(Executor(), [refund]).run_blocking()
    else:
        main(sys.argv[1] if sys.argv[1:] else "19.99")
