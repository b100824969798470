"""An agent of each framework with any tools, supervised or not, whose model follows a script and keeps what it saw.

A script is as in `frameworks.py`. These run on the test kit, where a test can look at each proposal.
"""

import json
from contextlib import contextmanager
from dataclasses import replace

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import ToolNode
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from supervisor_stream.sdk.adapters import langchain, openai_agents
from supervisor_stream.sdk.adapters import pydantic_ai as pydantic_adapter
from supervisor_stream.testing import MemorySupervisor
from tests.sdk.adapters.frameworks import ChatModel, graph_of

POLICY = """
version: 1
agents: {support: {}}
actions:
  "*": {}
rules:
  - {id: review, when: has(args.amount) && args.amount > 1000, then: escalate, reason: Over the limit.}
  - {id: fraud, when: has(args.amount) && args.amount == 13, then: block, reason: That is unlucky.}
"""


@contextmanager
def supervising(tmp_path, policy=POLICY):
    """A supervisor with a `.support` worker, which lists the options of what it proposes in `.proposed`."""
    (path := tmp_path / "policy.yaml").write_text(policy)
    with MemorySupervisor(path) as supervisor, supervisor.blocking_worker("support") as worker:
        supervisor.support, supervisor.proposed, propose = worker, [], worker.propose

        def listed(actions, **options):
            supervisor.proposed.append(options)
            return propose(actions, **options)

        worker.propose = listed
        yield supervisor


class Scripted:
    def __init__(self, tools, script, worker=None, *, settings=None, **options):
        """`settings` are the framework's, and `options` the adapter's."""
        self.script, self.seen, self.told, self.turns = script, [], [], 0
        self.agent = self.build(tools, worker, settings or {}, options)

    def next_turn(self):
        """After the script's end it answers, and then starts again."""
        number, self.turns = self.turns % (len(self.script) + 1), self.turns + 1
        calls = self.script[number] if number < len(self.script) else []
        return [(f"call_{self.turns}_{index}", name, args) for index, (name, args) in enumerate(calls)]


class LangChain(Scripted):
    serve = staticmethod(langchain.serve)

    @staticmethod
    def tool(function, **options):
        return langchain_tool(description="A tool.")(function).model_copy(update=options)

    def respond(self, messages):
        self.seen.append([message.model_dump(exclude={"id", "response_metadata"}) for message in messages])
        self.answers = [message for message in messages if isinstance(message, ToolMessage)]
        self.told = [message.content for message in self.answers]
        return AIMessage("Done.", tool_calls=[{"id": id, "name": n, "args": a} for id, n, a in self.next_turn()])

    def build(self, tools, worker, settings, options):
        middleware = settings.pop("middleware", []) + (
            [langchain.SupervisorMiddleware(worker, **options)] if worker else []
        )
        return create_agent(ChatModel(respond=self.respond), tools, middleware=middleware, **settings)

    async def run(self, prompt="Go.", *, stream=False):
        input = {"messages": [prompt] if isinstance(prompt, str) else prompt}
        if stream:
            self.result = [state async for state in self.agent.astream(input, stream_mode="values")][-1]
        else:
            self.result = await self.agent.ainvoke(input)
        return self.result["messages"][-1].content


class LangGraph(LangChain):
    def build(self, tools, worker, settings, options):
        model = ChatModel(respond=self.respond)
        if worker is None:
            return graph_of(model, ToolNode(tools))
        node = langchain.SupervisedToolNode(tools, worker, **options)
        return graph_of(model | node.stamp, node)


class OpenAIAgents(Scripted):
    serve = staticmethod(openai_agents.serve)
    tool = staticmethod(agents.function_tool)

    def respond(self, call):
        self.seen.append((call.input, [(t.name, t.params_json_schema, t.output_json_schema) for t in call.tools]))
        self.told = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
        calls = [function_call(name, args, call_id=id) for id, name, args in self.next_turn()]
        return calls or [assistant_message("Done.", item_id=f"message-{self.turns}")]

    def build(self, tools, worker, settings, options):
        model = ScriptedModel([ModelStep.respond(self.respond)] * 20)
        agent = agents.Agent(**{"name": "Support"} | settings, model=model, tools=list(tools))
        return openai_agents.supervise(agent, worker, **options) if worker else agent

    async def run(self, prompt="Go.", *, stream=False):
        if stream:
            self.result = agents.Runner.run_streamed(self.agent, prompt)
            async for _ in self.result.stream_events():
                pass
        else:
            self.result = await agents.Runner.run(self.agent, prompt)
        return self.result.final_output


class PydanticAI(Scripted):
    serve = staticmethod(pydantic_adapter.serve)
    tool = staticmethod(pydantic_ai.Tool)
    opening = None
    """Text that a streamed response begins with."""

    def respond(self, messages, _):
        parts = [part for message in messages for part in message.parts]
        self.seen.append([replace(p, timestamp=None) if hasattr(p, "timestamp") else p for p in parts])
        self.told = [part.content for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
        return ModelResponse([ToolCallPart(n, args, id) for id, n, args in self.next_turn()] or [TextPart("Done.")])

    async def stream(self, messages, info):
        if self.opening and self.turns:
            yield self.opening
        for index, part in enumerate(self.respond(messages, info).parts, 1):
            is_text = isinstance(part, TextPart)
            yield (
                part.content
                if is_text
                else {index: DeltaToolCall(part.tool_name, json.dumps(part.args), tool_call_id=part.tool_call_id)}
            )

    def build(self, tools, worker, settings, options):
        capabilities = settings.pop("capabilities", []) + (
            [pydantic_adapter.Supervision(worker, **options)] if worker else []
        )
        model = FunctionModel(self.respond, stream_function=self.stream)
        return pydantic_ai.Agent(model, tools=tools, capabilities=capabilities, **settings)

    async def run(self, prompt="Go.", *, stream=False, **input):
        if stream:
            async with self.agent.run_stream(prompt, **input) as self.result:
                return await self.result.get_output()
        self.result = await self.agent.run(prompt, **input)
        return self.result.output


SCRIPTED = [LangChain, LangGraph, OpenAIAgents, PydanticAI]
