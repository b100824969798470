"""A Pydantic AI agent under supervision. Run it with `serve` for the executor, and with an amount for the agent."""

import os
import sys

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from supervisor_stream import BlockingWorker, Executor
from supervisor_stream.sdk.adapters.pydantic_ai import Supervision, serve

os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")


def refund(customer: str, amount: float) -> dict:
    """Give a customer money back."""
    return {"refunded": amount}


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    """Stands in for a model: it asks for the refund, then repeats what it was told."""
    if isinstance(last := messages[-1].parts[-1], ToolReturnPart):
        return ModelResponse([TextPart(last.model_response_str())])
    return ModelResponse([ToolCallPart("refund", {"customer": "c-9", "amount": float(last.content)})])


def main(prompt: str) -> None:
    model = FunctionModel(scripted)
    with BlockingWorker(agent="support") as worker:
        supervision = Supervision(worker, pause_after=0)
        agent = Agent(model, tools=[refund], capabilities=[supervision], output_type=[str, DeferredToolRequests])
        result = agent.run_sync(prompt)
        while isinstance(paused := result.output, DeferredToolRequests):
            notice = paused.metadata[paused.approvals[0].tool_call_id]
            input(f"{notice['reason']} Press Enter once it has been reviewed.")
            ask_again = paused.build_results(approve_all=True)  # only the supervisor's reviewers really approve
            result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=ask_again)
        print(result.output)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve(Executor(), [refund]).run_blocking()
    else:
        main(sys.argv[1] if sys.argv[1:] else "19.99")
