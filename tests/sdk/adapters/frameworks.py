"""Each framework's real agent loop behind one face, with a model that follows a script.

A script is a list of turns, and a turn a list of `(tool, args)`. The model keeps no state: it finds its place
from the history, so a checkpoint can be resumed by a new agent, as after a restart. Tools are named with a
prefix for each framework, so that one executor serves them all.
"""

import asyncio
import json
import uuid
from dataclasses import dataclass
from typing import Any

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from supervisor_stream.sdk.adapters import langchain, openai_agents
from supervisor_stream.sdk.adapters import pydantic_ai as pydantic_adapter
from tests.sdk.adapters import tools


@dataclass
class Ending:
    told: list[str]
    """The tools' outputs as the model last saw them."""
    notices: list[dict]
    checkpoint: Any = None


class Framework:
    def __init__(self, script, worker, *, asynchronous=False, **options):
        self.script, self.worker, self.asynchronous, self.options = script, worker, asynchronous, options
        self.told = []

    def turn(self, number):
        """As some models do, it numbers its calls from 0 in every turn."""
        calls = self.script[number] if number < len(self.script) else []
        return [(f"call_{index}", self.prefix + name, args) for index, (name, args) in enumerate(calls)]


class ChatModel(BaseChatModel):
    respond: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])


class LangChain(Framework):
    prefix = "lc_"
    shown = staticmethod(json.dumps)
    """A result as the framework shows it to a model."""

    @classmethod
    def tools(cls, functions=tools.ALL):
        return [langchain_tool(cls.prefix + function.__name__)(function) for function in functions]

    def respond(self, messages):
        self.told = [message.text for message in messages if isinstance(message, ToolMessage)]
        turn = self.turn(sum(isinstance(message, AIMessage) for message in messages))
        return AIMessage("Done.", tool_calls=[{"id": id, "name": name, "args": args} for id, name, args in turn])

    def build(self, saver):
        middleware = [langchain.SupervisorMiddleware(self.worker, **self.options)]
        return create_agent(ChatModel(respond=self.respond), self.tools(), middleware=middleware, checkpointer=saver)

    def start(self):
        return self._run(InMemorySaver(), {"messages": ["Go."]}, {"configurable": {"thread_id": str(uuid.uuid4())}})

    def resume(self, checkpoint, *, approve=False):
        saver, config = checkpoint
        if approve:
            return self._run(
                saver, Command(resume=True), {"configurable": {"thread_id": config["configurable"]["thread_id"]}}
            )
        return self._run(saver, None, config)  # by its id, which forks the checkpoint

    def _run(self, saver, input, config):
        graph = self.build(saver)
        result = asyncio.run(graph.ainvoke(input, config)) if self.asynchronous else graph.invoke(input, config)
        latest = graph.get_state({"configurable": {"thread_id": config["configurable"]["thread_id"]}})
        return Ending(self.told, [each.value for each in result.get("__interrupt__", [])], (saver, latest.config))


class LangGraph(LangChain):
    def build(self, saver):
        node = langchain.SupervisedToolNode(self.tools(), self.worker, **self.options)
        return graph_of(ChatModel(respond=self.respond) | node.stamp, node, saver)


def graph_of(model, node, saver=None):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", node)
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(saver)


class OpenAIAgents(Framework):
    prefix = "oa_"
    shown = staticmethod(str)

    @classmethod
    def tools(cls, functions=tools.ALL, **options):
        return [agents.function_tool(f, name_override=cls.prefix + f.__name__, **options) for f in functions]

    def respond(self, call):
        self.told = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
        number = sum(item.get("role") == "assistant" for item in call.input)
        # This SDK refuses a call id that is used twice in one run.
        calls = [function_call(name, args, call_id=f"{id}_{number}") for id, name, args in self.turn(number)]
        return [assistant_message("Done.", item_id=f"message-{number}"), *calls]

    def model(self):
        return ScriptedModel([ModelStep.respond(self.respond)] * (len(self.script) + 1))

    def build(self):
        agent = agents.Agent(name="Support", model=self.model(), tools=self.tools())
        return openai_agents.supervise(agent, self.worker, **self.options)

    def start(self):
        return self.run(self.build(), "Go.")

    def resume(self, checkpoint, *, approve=False, reject=False):
        state = asyncio.run(agents.RunState.from_string(agent := self.build(), checkpoint))
        for interruption in state.get_interruptions():
            if reject:
                state.reject(interruption)
            elif approve:
                state.approve(interruption)
        if not (approve or reject):
            asyncio.run(openai_agents.release_reviewed(state, self.worker))
        return self.run(agent, state)

    def run(self, agent, input):
        runner = agents.Runner
        result = asyncio.run(runner.run(agent, input)) if self.asynchronous else runner.run_sync(agent, input)
        notices = [openai_agents.escalation(result.context_wrapper, each) for each in result.interruptions]
        return Ending(self.told, notices, result.to_state().to_string())


class PydanticAI(Framework):
    prefix = "pa_"

    @staticmethod
    def shown(value):
        return json.dumps(value, separators=(",", ":"), default=str)

    @classmethod
    def tools(cls, functions=tools.ALL, **options):
        return [pydantic_ai.Tool(function, name=cls.prefix + function.__name__, **options) for function in functions]

    def respond(self, messages, _):
        answers = [p for m in messages for p in m.parts if p.part_kind in ("tool-return", "retry-prompt")]
        self.told = [p.content if isinstance(p.content, str) else self.shown(p.content) for p in answers]
        turn = self.turn(sum(isinstance(message, ModelResponse) for message in messages))
        return ModelResponse([ToolCallPart(name, args, id) for id, name, args in turn] or [TextPart("Done.")])

    def build(self, **changes):
        settings = {
            "tools": self.tools(),
            "capabilities": [pydantic_adapter.Supervision(self.worker, **self.options)],
            "output_type": [str, pydantic_ai.DeferredToolRequests],
        }
        return pydantic_ai.Agent(FunctionModel(self.respond), **settings | changes)

    def start(self):
        return self.run(self.build(), user_prompt="Go.")

    def resume(self, checkpoint, *, approve=False, reject=False, agent=None):
        """Approving is the only way to resume here, so `approve` changes nothing."""
        history, ids = checkpoint
        return self.run(
            agent or self.build(),
            message_history=ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(ids, not reject)),
        )

    def run(self, agent, **input):
        result = asyncio.run(agent.run(**input)) if self.asynchronous else agent.run_sync(**input)
        paused = result.output if isinstance(result.output, pydantic_ai.DeferredToolRequests) else None
        ids = [call.tool_call_id for call in paused.approvals] if paused else []
        return Ending(self.told, [paused.metadata.get(id) for id in ids], (result.all_messages_json(), ids))


FRAMEWORKS = [LangChain, LangGraph, OpenAIAgents, PydanticAI]
