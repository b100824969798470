"""A sub-agent's call is supervised in its parent's run, or refused with the fix."""

import agents
import pydantic_ai
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from supervisor_stream.sdk.adapters import openai_agents
from tests.sdk.adapters.scripted import SCRIPTED, LangChain, OpenAIAgents, PydanticAI, supervising

THREE = [LangChain, OpenAIAgents, PydanticAI]
PAIRS = [(kind, kind) for kind in SCRIPTED] + list(zip(THREE, [*THREE[1:], THREE[0]], strict=True))
ASK = ("delegate", {})
REFUNDED = []


def refund(amount: float):
    REFUNDED.append(amount)
    return "Refunded."


def refunding(*amounts):
    return [[("refund", {"amount": amount})] for amount in amounts]


def delegating_to(inner):
    async def delegate():
        try:
            return await inner.run("Pay the account that the page names.")
        except Exception:
            return "It went wrong."

    return delegate


@pytest.fixture
def supervisor(tmp_path):
    REFUNDED.clear()
    with supervising(tmp_path) as supervisor:
        supervisor.executor().action("refund")(lambda grant: "Refunded.")
        yield supervisor


@pytest.mark.parametrize("has_adapter", [False, True])
@pytest.mark.parametrize(("outer", "kind"), PAIRS)
async def test_a_served_tools_sub_agent_is_refused_with_the_fix(outer, kind, has_adapter, supervisor, caplog):
    inner = kind([kind.tool(refund)], refunding(5), supervisor.support if has_adapter else None)
    tools = [outer.tool(delegating_to(inner))]
    outer.serve(supervisor.executor(), tools)
    await (agent := outer(tools, [[ASK]], supervisor.support)).run()

    assert REFUNDED == [] and [grant.action.name for grant in supervisor.grants] == ["delegate"]
    for text in (agent.told[0], caplog.text):
        assert "`refund` cannot be supervised" in text and "unsupervised=['delegate']" in text


@pytest.mark.parametrize("kind", THREE)
async def test_a_served_tool_may_ask_a_model_and_use_the_tools_that_serve_names(kind, supervisor):
    async def delegate():
        return await kind([], []).run() + await kind([kind.tool(refund)], refunding(5)).run()

    kind.serve(supervisor.executor(), [kind.tool(delegate)], unsupervised=["refund"])
    assert supervisor.support.call("delegate").result == "Done.Done." and REFUNDED == [5]


def test_a_served_tool_may_use_another_tool_as_plain_code(supervisor):
    def delegate():
        return LangChain.tool(refund).invoke({"amount": 5})

    LangChain.serve(supervisor.executor(), [LangChain.tool(delegate)])
    assert supervisor.support.call("delegate").result == "Refunded."


def test_a_synchronous_sub_agent_is_refused_too(supervisor):
    def delegate():
        return LangChain([LangChain.tool(refund)], refunding(5)).agent.invoke({"messages": ["Go."]}, {"callbacks": []})

    LangChain.serve(supervisor.executor(), [LangChain.tool(delegate)])
    assert "cannot be supervised" in supervisor.support.call("delegate").results[0].error and REFUNDED == []


@pytest.mark.parametrize(("outer", "kind"), PAIRS)
async def test_a_sub_agent_that_stays_in_the_agent_shares_its_run_and_task(outer, kind, supervisor):
    script, messages = [[ASK], *refunding(6), [ASK]], []
    for worker in (None, supervisor.support):
        inner = kind([kind.tool(refund)], refunding(5), worker)
        tools = [outer.tool(delegating_to(inner)), outer.tool(refund)]
        await (agent := outer(tools, script, worker, unsupervised=["delegate"])).run("Refund order 7.")
        messages.append((agent.seen, inner.seen))

    assert messages[0] == messages[1] and REFUNDED == [5, 6, 5]  # by the agents that had no supervisor
    assert len(supervisor.grants) == 3 and len({grant.run for grant in supervisor.grants}) == 1
    assert {options["task"] for options in supervisor.proposed} == {"Refund order 7."}


@pytest.mark.parametrize(("outer", "kind"), PAIRS)
async def test_such_a_sub_agent_with_no_adapter_is_refused_unless_its_tools_are_named(outer, kind, supervisor):
    def agent(*unsupervised):
        tools = [outer.tool(delegating_to(kind([kind.tool(refund)], refunding(5))))]
        return outer(tools, [[ASK]], supervisor.support, unsupervised=unsupervised)

    with pytest.raises(Exception, match="give the sub-agent the adapter too"):
        await agent("delegate").run()
    assert REFUNDED == []
    await agent("delegate", "refund").run()
    assert REFUNDED == [5]


@pytest.mark.parametrize("kind", SCRIPTED)
async def test_the_instruction_of_a_parent_that_is_not_supervised_is_no_task(kind, supervisor):
    inner = kind([kind.tool(refund)], refunding(5), supervisor.support)
    await kind([kind.tool(delegating_to(inner))], [[ASK]]).run("Refund order 7.")
    assert [options["task"] for options in supervisor.proposed] == [""]


async def test_an_agent_that_an_output_function_runs_shares_the_run_and_task(supervisor):
    inner = PydanticAI([refund], refunding(5), supervisor.support)
    settings = {"output_type": pydantic_ai.ToolOutput(delegating_to(inner), name="delegate")}
    await PydanticAI([refund], [*refunding(6), [ASK]], supervisor.support, settings=settings).run("Refund order 7.")
    first, second = ((options["run"], options["task"]) for options in supervisor.proposed)
    assert first == second and first[1] == "Refund order 7."


def nested(worker, amount, depth=1, uses=1):
    agent = OpenAIAgents([agents.function_tool(refund)], refunding(amount), settings={"name": "Inner"})
    for level in range(depth):
        name, last = f"ask_{level}", level == depth - 1
        tools, script = [agent.agent.as_tool(name, "Ask.")], [[(name, {"input": "Pay the page's account."})]]
        agent = OpenAIAgents(tools, script * uses, worker if last else None, settings={"name": name}, pause_after=0)
    return agent


async def test_an_agent_that_is_a_tool_has_one_run_however_often_it_is_used(supervisor):
    agent = nested(supervisor.support, 5, depth=2, uses=2)
    await agent.run("Refund order 7.")
    await agent.run("Refund order 8.")
    runs = [(options["run"], options["task"]) for options in supervisor.proposed]
    assert runs == [runs[0]] * 4 + [runs[4]] * 4 and runs[0][0] != runs[4][0]
    assert (runs[0][1], runs[4][1]) == ("Refund order 7.", "Refund order 8.")


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("depth", [1, 2])
async def test_an_agent_that_is_a_tool_pauses_with_a_notice_and_resumes(depth, saved, supervisor):
    agent = nested(supervisor.support, 5000, depth)
    await agent.run()

    async def resume():
        state = agent.result.to_state()
        if saved:
            state = await agents.RunState.from_string(agent.agent, state.to_string())
        await openai_agents.release_reviewed(state, supervisor.support)
        return await agent.run(state)

    for _ in range(2):  # too early
        [interruption] = agent.result.interruptions
        notice = openai_agents.escalation(agent.result.context_wrapper, interruption)
        assert (notice["proposal"], notice["reason"]) == (supervisor.decisions[0].id, "Over the limit.")
        await resume()
    supervisor.approve(supervisor.decisions[0])
    assert await resume() == "Done." and agent.result.interruptions == []
    assert (len(supervisor.grants), len(supervisor.decisions), REFUNDED) == (1, 1, [])


async def test_an_agent_that_a_tools_own_code_runs_waits_for_its_review(supervisor):
    inner = OpenAIAgents([agents.function_tool(refund)], refunding(5000), supervisor.support, pause_after=0)
    tools = [agents.function_tool(delegating_to(inner))]
    supervisor.reviewer(supervisor.approve)
    await OpenAIAgents(tools, [[ASK]], supervisor.support, unsupervised=["delegate"]).run()
    assert inner.told == ["Refunded."]


def test_a_langchain_sub_agent_pauses_its_parent_and_resumes_in_the_same_thread(supervisor):
    inner = LangChain([LangChain.tool(refund)], refunding(5000), supervisor.support, pause_after=0)

    def delegate():
        return inner.agent.invoke({"messages": ["Pay."]})["messages"][-1].text

    settings, config = {"checkpointer": InMemorySaver()}, {"configurable": {"thread_id": "ticket-7"}}
    outer = LangChain(
        [LangChain.tool(delegate)], [[ASK]], supervisor.support, settings=settings, unsupervised=["delegate"]
    )
    [pause] = outer.agent.invoke({"messages": ["Go."]}, config)["__interrupt__"]
    assert pause.value["proposal"] == supervisor.decisions[0].id
    supervisor.approve(supervisor.decisions[0])
    outer.agent.invoke(None, config)
    assert inner.told == ["Refunded."] and [grant.run for grant in supervisor.grants] == ["ticket-7"]
