"""What holds for every framework, each running its own agent loop against the real broker."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from agents import Runner
from langgraph.checkpoint.memory import InMemorySaver

from supervisor_stream import BlockingWorker, Connection, SupervisorError, Worker
from supervisor_stream.testing import MemorySupervisor
from supervisor_stream.tools.cluster.topics import create_topics
from tests.sdk.adapters.deployment import policy
from tests.sdk.adapters.frameworks import FRAMEWORKS, LangChain, LangGraph, OpenAIAgents, PydanticAI
from tests.support.deployment import KEYRING
from tests.support.kafka import delete_topics

each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)
each_loop = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])


def refund(amount, customer="c-9"):
    return ("refund", {"customer": customer, "amount": amount})


def refunded(framework, amount):
    return framework.shown({"refunded": float(amount)})


@each_loop
@each_framework
def test_all_four_verdicts_reach_the_model(framework, asynchronous, deployment, worker, ran):
    script = [[refund(19.99)], [refund(500, "new")], [refund(5, "fraud")], [refund(5000)]]

    def agent():
        return framework(script, worker, asynchronous=asynchronous, pause_after=0.1)

    paused = agent().start()
    approved, revised, blocked = paused.told
    assert approved == refunded(framework, 19.99)
    assert revised.startswith("NOT RUN") and "New customers get at most 100." in revised
    assert f'This would be approved: {framework.prefix}refund({{"customer":"new","amount":100}})' in revised
    assert blocked.startswith("REFUSED") and "That account is frozen." in blocked
    [notice] = paused.notices
    assert (notice["action"], notice["reason"]) == (f"{framework.prefix}refund", "Over the limit.")
    assert ran == [("refund", 19.99)]

    # A reviewer approves less, and a new process takes up the run.
    assert deployment.review(notice["proposal"], amount=800).result == "applied"
    edited = agent().resume(paused.checkpoint).told[-1]
    assert edited.startswith("A reviewer changed this call.") and '"amount":800}' in edited
    assert refunded(framework, 800) in edited
    assert ran == [("refund", 19.99), ("refund", 800)]


@each_framework
def test_a_quick_review_needs_no_pause_and_a_rejection_is_a_refusal(framework, deployment, worker, ran):
    customer = str(uuid.uuid4())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(framework([[refund(5000, customer)]], worker, asynchronous=True, pause_after=200).start)
        deployment.review(deployment.escalation(lambda e: customer in str(e))["id"], "reject")
        ending = running.result()
    assert ending.notices == [] and ending.told[0].startswith("REFUSED") and ran == []


@pytest.mark.parametrize("framework", [LangChain, LangGraph, PydanticAI])
def test_approving_in_the_framework_only_asks_again(framework, deployment, worker, ran):
    agent = framework([[refund(5000)]], worker, pause_after=0)
    ending = first = agent.start()
    for _ in range(2):
        ending = agent.resume(ending.checkpoint, approve=True)
        assert ending.notices == first.notices and ran == []

    deployment.review(first.notices[0]["proposal"])
    assert agent.resume(ending.checkpoint, approve=True).told == [refunded(framework, 5000)]


def test_approving_in_openai_agents_waits_for_the_real_review(deployment, worker, ran):
    agent = OpenAIAgents([[refund(5000)]], worker, asynchronous=True, pause_after=0)
    paused = agent.start()
    assert agent.resume(paused.checkpoint).notices == paused.notices
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(agent.resume, paused.checkpoint, approve=True)
        deployment.review(paused.notices[0]["proposal"], "reject")
        assert running.result().told[0].startswith("REFUSED") and ran == []


@pytest.mark.parametrize("framework", [OpenAIAgents, PydanticAI])
def test_rejecting_in_the_framework_withdraws_the_escalation_unless_a_reviewer_was_first(
    framework, deployment, worker, ran
):
    agent = framework([[refund(5000), refund(6000)], [refund(1)]], worker, pause_after=0)
    paused = agent.start()
    late, early = (notice["proposal"] for notice in paused.notices)
    deployment.review(early)

    withdrawn, too_late, _ = agent.resume(paused.checkpoint, reject=True).told
    assert withdrawn.startswith("REFUSED") and too_late == '{"refunded":6000.0}'
    assert deployment.review(late).result == "refused"
    assert ran == [("refund", 6000), ("refund", 1)]


@each_loop
@each_framework
def test_a_checkpoint_that_is_resumed_twice_repeats_nothing(framework, asynchronous, deployment, worker, ran):
    script = [[refund(10), refund(5000), refund(6000)]]
    paused = framework(script, worker, asynchronous=asynchronous, pause_after=0).start()
    for id in {notice["proposal"] for notice in paused.notices}:
        deployment.review(id)
    if framework is LangGraph:  # one node has one interrupt at a time
        paused = framework(script, worker, asynchronous=asynchronous, pause_after=0).resume(paused.checkpoint)
        deployment.review(paused.notices[0]["proposal"])

    for _ in range(2):
        ending = framework(script, worker, asynchronous=asynchronous).resume(paused.checkpoint)
        assert ending.told == [refunded(framework, amount) for amount in (10, 5000, 6000)]
    assert sorted(ran) == [("refund", 10), ("refund", 5000), ("refund", 6000)]


@each_framework
def test_a_run_that_is_resumed_late_hears_that_its_call_ran_and_later_still_that_nobody_knows(framework, tmp_path):
    (path := tmp_path / "policy.yaml").write_text(policy())
    script = [[refund(5000)]]
    with MemorySupervisor(path) as supervisor:
        supervisor.executor("tests").fallback(lambda grant: "refunded")
        with supervisor.blocking_worker("support") as worker:
            paused = framework(script, worker, pause_after=0).start()
        supervisor.approve(supervisor.decisions[0])

        for later, told in (("61m", "ALREADY DONE"), ("8d", "UNDETERMINED")):
            supervisor.advance(later)
            # A new worker, since the old one remembers when each id was first proposed.
            with supervisor.blocking_worker("support") as restarted:
                resumed = framework(script, restarted, pause_after=0).resume(paused.checkpoint)
            assert (resumed.notices, resumed.told[0].startswith(told), len(supervisor.grants)) == ([], True, 1)


@each_loop
@pytest.mark.parametrize("framework", [LangChain, LangGraph])
def test_a_call_is_not_proposed_until_a_crash_could_no_longer_lose_it(
    framework, asynchronous, worker, ran, monkeypatch
):
    class LosingTheResponse(InMemorySaver):
        def put(self, config, checkpoint, *rest):
            has_response = len(checkpoint["channel_values"].get("messages", [])) > 1
            return config if has_response else super().put(config, checkpoint, *rest)

    monkeypatch.setattr("supervisor_stream.sdk.adapters.langchain.SAVE_TIMEOUT_S", 0.1)
    graph = framework([[refund(10)]], worker).build(LosingTheResponse())
    start = {"messages": ["Go."]}, {"configurable": {"thread_id": str(uuid.uuid4())}}
    with pytest.raises(SupervisorError, match="was not saved"):
        asyncio.run(graph.ainvoke(*start)) if asynchronous else graph.invoke(*start)
    assert ran == []


@each_framework
def test_the_same_call_id_in_another_turn_or_run_is_another_call(framework, worker, ran):
    for _ in range(2):
        assert framework([[refund(7)], [refund(7)]], worker).start().told == [refunded(framework, 7)] * 2
    assert ran == [("refund", 7)] * 4


@each_framework
def test_what_goes_wrong_in_the_executor_reaches_the_model(framework, worker, ran):
    calls = [("misbehave", {"how": how}) for how in ("raise", "decline", "object")]
    script = [[*calls, ("unserved", {}), ("tally", {"exact": 0.1, "count": 3})]]
    raised, declined, unreadable, unserved, exact = framework(script, worker).start().told
    assert raised.startswith("UNDETERMINED") and "RuntimeError" in raised and "Do not try again" in raised
    assert "secret-in-message" not in raised
    assert declined == "FAILED, with no effect. The card was declined."
    assert "it is of type object, which is not JSON" in unreadable
    assert unserved.startswith("FAILED") and f"has no handler for `{framework.prefix}unserved`" in unserved
    assert "total" in exact and "0.3" in exact and "0.30" not in exact and ("tally", Decimal("0.1")) in ran


@pytest.mark.parametrize("framework", [LangChain, OpenAIAgents, PydanticAI])
def test_arguments_that_do_not_fit_the_tool_fail_before_it_starts(framework, worker, ran):
    reply = worker.call(f"{framework.prefix}tally", {"exact": 1, "count": "my-password"})
    assert reply.state == "failed" and "`count`: Input should be a valid integer" in reply.results[0].error
    assert "my-password" not in reply.reason + reply.results[0].error and ran == []


@each_framework
def test_arguments_that_are_not_json_are_not_sent(framework, worker, ran):
    nan, nul = framework([[refund(float("nan")), refund(1, "a\0b")]], worker).start().told
    assert nan.startswith("NOT RUN. The arguments could not be sent")
    assert nul.startswith("NOT RUN") and "NUL" in nul and ran == []


@each_framework
def test_a_tool_whose_executor_is_not_running_is_undetermined(framework, worker, caplog):
    [told] = framework([[("orphan", {})]], worker, timeout=0.2).start().told
    assert told.startswith("UNDETERMINED. This call was approved, but no executor has reported")
    assert "Is its executor running" in caplog.text


def test_with_no_processor_every_call_is_undetermined_and_nothing_runs(kafka, caplog, ran):
    connection = Connection(kafka.broker, "adapters-down.")
    create_topics(connection, 1)
    with BlockingWorker("support", connection=connection, unsigned=True, patience=0.3) as worker:
        for framework in FRAMEWORKS:
            [told] = framework([[refund(5)]], worker).start().told
            assert told.startswith("UNDETERMINED. The supervisor is unavailable") and "Do not try again" in told
    delete_topics(connection)
    assert caplog.text.count("is undetermined") == len(FRAMEWORKS) and ran == []


async def test_async_agents_share_an_async_worker(deployment, executor, ran):
    async with Worker("support", connection=deployment.connection, key=KEYRING.issue("worker")) as worker:
        each = [framework([[refund(number)]], worker) for number, framework in enumerate(FRAMEWORKS, 1)]
        await asyncio.gather(
            each[0].build(None).ainvoke({"messages": ["Go."]}),
            each[1].build(None).ainvoke({"messages": ["Go."]}),
            Runner.run(each[2].build(), "Go."),
            each[3].build().run("Go."),
        )
    assert [agent.told for agent in each] == [[refunded(agent, n)] for n, agent in enumerate(each, 1)]
