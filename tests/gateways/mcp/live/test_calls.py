"""What the model is told, and what really runs, through the real broker."""

import asyncio
import re

import pytest
from mcp.shared.exceptions import MCPError
from msgspec.structs import replace

from supervisor_stream import Worker
from supervisor_stream.console.sending import send_command
from supervisor_stream.gateways.mcp import catalogue
from supervisor_stream.gateways.mcp.executor import McpExecutor
from supervisor_stream.gateways.mcp.upstream import Address, Upstream
from supervisor_stream.protocol.commands import Resolve
from tests.gateways.mcp.live.deployment import TILL, text
from tests.support.deployment import KEYRING


def proposal(result):
    return re.search(r"mcp-[0-9a-f]{32}", text(result))[0]


async def test_results_arrive_as_the_server_gave_them_and_a_finished_call_can_be_made_anew(site, till, customer):
    async with site.client(till) as client:
        for _ in range(2):
            result = await client.call_tool("refund", {"customer": customer, "amount": 19.99})
            assert not result.is_error and result.structured_content == {"refunded": 19.99}
        [image] = (await client.call_tool("logo")).content
        assert (image.type, image.mime_type) == ("image", "image/png")
    assert site.effects(customer) == [f"refund {customer} 19.99"] * 2


async def test_revise_brings_a_suggestion_that_the_model_can_follow(site, till):
    async with site.client(till) as client:
        told = await client.call_tool("refund", {"customer": "new", "amount": 500})
        assert told.is_error and text(told) == (
            "NOT RUN: the supervisor asks for a change. New customers get at most 100.\n"
            'This would be approved: refund({"customer":"new","amount":100})'
        )
        assert not (await client.call_tool("refund", {"customer": "new", "amount": 100})).is_error
    assert site.effects("new") == ["refund new 100"]


async def test_a_long_review_runs_once_however_often_the_model_asks(site, till, customer):
    call = ("refund", {"customer": customer, "amount": 5000})
    async with site.client(till, wait_s=0.1) as client:
        first = await client.call_tool(*call)
        assert text(first).startswith("PENDING") and "Do not make it again" in text(first)
        id = proposal(first)
        assert proposal(await client.call_tool("refund", {"amount": 5000.0, "customer": customer})) == id
        assert text(await client.call_tool("supervisor_result", {"proposal": id})) == text(first)
    await asyncio.to_thread(site.review, id, amount=800)

    # Any gateway of that agent can tell the ending.
    async with site.client(till) as client:
        ending = await client.call_tool("supervisor_result", {"proposal": id})
    assert not ending.is_error and ending.structured_content is None
    assert '"amount":800}' in ending.content[0].text and '"refunded":800' in ending.content[1].text
    assert site.effects(customer) == [f"refund {customer} 800"]


async def test_a_client_that_times_out_and_retries_gets_the_first_calls_result(site, till, customer):
    call = ("refund", {"customer": customer, "amount": 5000})
    async with site.client(till) as client:
        abandoned = asyncio.create_task(client.call_tool(*call))
        shown = await asyncio.to_thread(site.escalation, lambda each: customer in str(each))
        abandoned.cancel()
        await asyncio.wait([abandoned])
        await asyncio.to_thread(site.review, shown["id"])
        retried = await client.call_tool(*call)
    assert text(retried).startswith("This repeats the call made at") and '"refunded":5000' in text(retried)
    assert site.effects(customer) == [f"refund {customer} 5000"]


@pytest.mark.parametrize(("how", "cause"), [("error", "the receipt could not be printed"), ("exit", "gave no result")])
async def test_an_error_after_an_effect_is_undetermined_and_a_repeat_does_not_run(site, till, customer, how, cause):
    async with site.client(till) as client:
        for _ in range(2):
            told = await client.call_tool("misbehave", {"how": how, "customer": customer})
            assert told.is_error and "UNDETERMINED. This call may have had an effect." in text(told)
            assert cause in text(told) and "Do not try again" in text(told)

        # A server that died is started again.
        assert not (await client.call_tool("refund", {"customer": customer, "amount": 1})).is_error
    assert site.effects(customer) == [f"{how} {customer}", f"refund {customer} 1"]


async def test_a_call_that_outlasts_its_timeout_is_undetermined_until_it_is_resolved(site, till, customer):
    call = ("misbehave", {"how": "hang", "customer": customer})
    settings = {"call_timeout_s": 0.2, "connection": site.connection, "key": KEYRING.issue("executor")}
    async with (
        Upstream(Address([*TILL, str(site.ledger)])) as upstream,
        McpExecutor("slow", upstream, **settings),
        site.client(replace(catalogue.load(till), server="slow")) as client,
    ):
        told = await client.call_tool(*call)
        assert text(told).startswith("UNDETERMINED") and "timed out" in text(told)

        resolve = Resolve(id=customer, tenant="default", by="ops", proposal=proposal(told), step=0, status="succeeded")
        await send_command(site.connection, KEYRING.issue("console"), resolve, timeout_s=120)
        resolved = await client.call_tool(*call)
    assert not resolved.is_error and text(resolved).startswith("This repeats the call")


async def test_a_plan_does_not_go_on_after_a_tools_error(site, till, customer):
    plan = [("till.misbehave", {"how": "error", "customer": customer})]
    plan += [("till.refund", {"customer": customer, "amount": 1})]
    async with Worker("coder", connection=site.connection, key=KEYRING.issue("worker"), patience=120) as worker:
        reply = await worker.wait((await worker.propose(plan)).id)
    assert reply.state == "unknown" and site.effects(customer) == [f"error {customer}"]


async def test_an_error_had_no_effect_only_where_the_operator_says_so(site, till):
    async with site.client(till) as client:
        for call, cause in [(("look_up", {"order": "o-1"}), "no order o-1"), (("decline",), "the card was declined")]:
            told = text(await client.call_tool(*call))
            assert told.startswith("FAILED, with no effect.") and cause in told


async def test_a_read_that_fails_can_be_made_again_if_the_policy_says_that_it_only_reads(site, till, customer):
    async with site.client(till) as client:
        told = text(await client.call_tool("read_file", {"name": customer}))
        assert told.startswith("FAILED") and "no such file" in told

        (site.folder / customer).write_text(content := "A line of the file, é.\n" * 6_000)
        read = await client.call_tool("read_file", {"name": customer})
    assert text(read) == content and read.structured_content == {"result": content}


async def test_a_result_that_cannot_be_carried_whole_still_counts_as_done(site, till, customer):
    async with site.client(till) as client:
        huge, nul = [await client.call_tool("misbehave", {"how": how, "customer": customer}) for how in ("huge", "nul")]
    assert not huge.is_error and "ran and succeeded" in text(huge) and "16,777,216 bytes" in text(huge)
    assert "It begins" in text(huge) and "x" * 1_000 in text(huge)
    assert text(nul) == "a\ufffdb"


async def test_arguments_that_cannot_be_carried_are_not_sent(site, till, customer):
    async with site.client(till) as client:
        for value, cause in [("a\0b", "NUL"), ("x" * 700_000, "over the limit")]:
            told = text(await client.call_tool("misbehave", {"how": value, "customer": customer}))
            assert told.startswith("NOT RUN") and cause in told
        with pytest.raises(MCPError, match="There is no tool named 'sudo'"):
            await client.call_tool("sudo")
        assert "must be the id" in text(await client.call_tool("supervisor_result", {"proposal": 7}))
        assert text(await client.call_tool("supervisor_result", {"proposal": "mcp-0"})).startswith("UNDETERMINED")
    assert site.effects(customer) == []


async def test_the_server_gets_only_the_variables_that_are_passed(site, till):
    async with site.client(till) as client:
        names = text(await client.call_tool("variables"))
    assert "TILL_SECRET" in names and "SUPERVISOR_" not in names


async def test_a_tool_that_the_server_has_lost_fails_without_effect(site, till):
    stale = replace(catalogue.load(till), tools=[{"name": "gone", "inputSchema": {"type": "object"}}])
    async with site.client(stale) as client:
        told = text(await client.call_tool("gone"))
    assert told == "FAILED, with no effect. The MCP server `till` has no tool for `till.gone`."


async def test_a_tool_with_no_executor_stays_one_pending_call(site, till, customer, caplog):
    async with site.client(replace(catalogue.load(till), server="orphan"), wait_s=0.1) as client:
        first, second = [await client.call_tool("refund", {"customer": customer, "amount": 1}) for _ in range(2)]
    assert "no executor has reported" in text(first) and proposal(first) == proposal(second)
    assert "Is its executor running?" in caplog.text and site.effects(customer) == []


async def test_with_no_processor_a_call_is_undetermined_and_keeps_its_id(site, till, make_connection, customer):
    alone = Worker("coder", connection=make_connection(1), unsigned=True, patience=0.3)
    async with site.client(till, worker=alone) as client:
        first, second = [await client.call_tool("refund", {"customer": customer, "amount": 1}) for _ in range(2)]
    assert first.is_error and text(first).startswith("UNDETERMINED. The supervisor is unavailable")
    assert proposal(first) == proposal(second) and site.effects(customer) == []
