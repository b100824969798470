"""What an adapter cannot supervise is refused, never run unseen."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call

from supervisor_stream import SupervisorError
from supervisor_stream.sdk.adapters import langchain, openai_agents
from tests.sdk.adapters import tools
from tests.sdk.adapters.frameworks import (
    FRAMEWORKS,
    ChatModel,
    LangChain,
    LangGraph,
    OpenAIAgents,
    PydanticAI,
    graph_of,
)

SCRIPT = [[("refund", {"customer": "c-9", "amount": 5})]]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_only_a_tool_that_is_named_as_unsupervised_runs_in_the_agent(framework, worker, ran):
    framework([[*SCRIPT[0], ("orphan", {})]], worker, unsupervised=[f"{framework.prefix}orphan"]).start()
    assert tools.RAN_IN_AGENT == [("orphan",)] and ran == [("refund", 5)]
    tools.RAN_IN_AGENT.clear()


def test_a_tool_that_the_provider_would_run_is_refused(worker):
    model, middleware = ChatModel(respond=LangChain([], worker).respond), [langchain.SupervisorMiddleware(worker)]
    with pytest.raises(SupervisorError, match="`web_search` cannot be supervised"):
        create_agent(model, [{"type": "web_search"}], middleware=middleware).invoke({"messages": ["Go."]})
    with pytest.raises(SupervisorError, match="`web_search` cannot be supervised"):
        openai_agents.supervise(agents.Agent(name="Support", tools=[agents.WebSearchTool()]), worker)


def test_langchain_middleware_that_would_be_skipped_is_refused(worker, ran):
    @wrap_tool_call
    def later(request, handler):
        return handler(request)

    model, middleware = ChatModel(respond=LangChain(SCRIPT, worker).respond), langchain.SupervisorMiddleware(worker)
    with pytest.raises(SupervisorError, match="put SupervisorMiddleware last"):
        create_agent(model, LangChain.tools(), middleware=[middleware, later]).invoke({"messages": ["Go."]})
    assert ran == []


def test_a_graph_that_forgets_the_stamp_is_told_so(worker, ran):
    node = langchain.SupervisedToolNode(LangGraph.tools(), worker)
    with pytest.raises(SupervisorError, match="has no stamp"):
        graph_of(ChatModel(respond=LangGraph(SCRIPT, worker).respond), node).invoke({"messages": ["Go."]})
    assert ran == []


def test_an_agent_that_is_handed_the_task_is_supervised_too(worker, ran):
    billing = OpenAIAgents([[], *SCRIPT], worker)
    second = agents.Agent(name="Billing", model=billing.model(), tools=billing.tools())
    hand_off = agents.testing.function_call("transfer_to_billing", {}, call_id="hand-off")
    model = agents.testing.ScriptedModel([[agents.testing.assistant_message("One moment."), hand_off]])
    first = openai_agents.supervise(agents.Agent(name="Triage", model=model, handoffs=[second]), worker)
    agents.Runner.run_sync(first, "Go.")
    assert ran == [("refund", 5)]


def test_a_tool_that_is_added_after_supervise_is_refused(worker):
    framework = OpenAIAgents(SCRIPT, worker)
    agent = openai_agents.supervise(agents.Agent(name="Support", model=framework.model()), worker)
    agent.tools += framework.tools()
    with pytest.raises(SupervisorError, match="after `supervise`"):
        framework.run(agent, "Go.")


def test_a_tool_that_one_agent_exempts_is_supervised_in_another_that_takes_its_tools(worker, ran):
    first = OpenAIAgents([], worker, unsupervised=["oa_refund"]).build()
    framework = OpenAIAgents(SCRIPT, worker)
    second = agents.Agent(name="Billing", model=framework.model(), tools=first.tools)
    framework.run(openai_agents.supervise(second, worker), "Go.")
    assert ran == [("refund", 5)]


def test_a_toolsets_own_approval_is_not_skipped_in_silence(worker, ran):
    framework = PydanticAI(SCRIPT, worker)
    guarded = pydantic_ai.FunctionToolset(framework.tools()).approval_required()
    with pytest.raises(SupervisorError, match="would be skipped"):
        framework.run(framework.build(tools=[], toolsets=[guarded]), user_prompt="Go.")
    assert ran == []
