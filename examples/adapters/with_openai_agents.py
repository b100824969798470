"""An OpenAI Agents agent under supervision. Run it with `serve` for the executor, and with an amount for the agent."""

import asyncio
import sys

from agents import Agent, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from supervisor_stream import Executor, Worker
from supervisor_stream.sdk.adapters.openai_agents import escalation, release_reviewed, serve, supervise

set_tracing_disabled(True)


@function_tool
def refund(customer: str, amount: float) -> dict:
    """Give a customer money back."""
    return {"refunded": amount}


def scripted(amount: float) -> ScriptedModel:
    """Stands in for a model: it asks for the refund, then repeats what it was told."""
    ask = [function_call("refund", {"customer": "c-9", "amount": amount}, call_id="call_0")]
    return ScriptedModel([ask, ModelStep.respond(lambda call: [assistant_message(call.input[-1]["output"])])])


async def main(prompt: str) -> None:
    model = scripted(float(prompt))
    async with Worker(agent="support") as worker:
        agent = supervise(Agent(name="Support", model=model, tools=[refund]), worker, pause_after=0)
        result = await Runner.run(agent, prompt)
        while result.interruptions:
            saved = result.to_state().to_string()
            notice = escalation(result.context_wrapper, result.interruptions[0])
            await asyncio.to_thread(input, f"{notice['reason']} Press Enter once it has been reviewed.")
            state = await RunState.from_string(agent, saved)
            await release_reviewed(state, worker)
            result = await Runner.run(agent, state)
        print(result.final_output)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve(Executor(), [refund]).run_blocking()
    else:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else "19.99"))
