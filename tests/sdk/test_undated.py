"""An id that its caller chose, and gave no time for, is remembered for `undated_retention`."""

import asyncio

import pytest

from supervisor_stream import Unavailable, Worker
from supervisor_stream.gateways.sidecar.api import Call
from supervisor_stream.gateways.sidecar.server import Relay
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.sdk.worker import link
from supervisor_stream.testing import MemorySupervisor
from tests.sdk.scripted import Script
from tests.support.manual import examples


async def unanswered(**options):
    """What a new worker sends, and the error with which it gives up."""
    script = Script()
    with pytest.raises(Unavailable) as raised:
        await Worker("a", unsigned=True, _transport=script).call("refund", timeout=0.05, **options)
    return await script.next(), raised.value


@pytest.mark.parametrize(
    ("options", "undated"),
    [({}, False), ({"id": "p"}, True), ({"id": "p", "created_at": from_ms(1_800_000_000_000)}, False)],
)
async def test_only_a_chosen_id_with_no_time_is_undated_and_resuming_elsewhere_keeps_that(options, undated):
    first, error = await unanswered(**options)
    resumed, _ = await unanswered(id=error.id, created_at=error.created_at.isoformat())
    assert first.get("undated", False) == resumed.get("undated", False) == undated
    assert first["created_at"] == resumed["created_at"]


async def test_a_worker_that_was_silent_for_long_asks_the_time_again(monkeypatch):
    monkeypatch.setattr(link, "_TIME_HOLDS_MS", 0)
    sent, _ = await unanswered()
    assert (sent["op"], sent["id"]) == ("status", "supervisor-clock")


@pytest.fixture
def supervisor(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nactions: {refund: {}}\n")
    with MemorySupervisor(policy) as supervisor:
        supervisor.executor().action("refund")(lambda grant: "refunded")
        yield supervisor


def test_an_agent_that_restarts_and_repeats_its_call_an_hour_later_refunds_once(supervisor):
    def restart_and_call():
        with supervisor.blocking_worker("a") as worker:
            return worker.call("refund", id="order-7-refund")

    assert restart_and_call().result == "refunded"
    for later in ("61m", "6d"):
        supervisor.advance(later)
        again = restart_and_call()
        assert (again.ok, again.results, len(supervisor.grants)) == (True, [], 1)


async def test_so_does_one_that_calls_through_a_restarted_sidecar(supervisor):
    async def restart_and_call():
        async with Relay("a", unsigned=True, _transport=supervisor._transport) as relay:
            return await relay.answer(Call(id="order-7-refund", action="refund"))

    await restart_and_call()
    await asyncio.to_thread(supervisor.advance, "61m")
    again = await restart_and_call()
    assert (again.ok, again.results, len(supervisor.grants)) == (True, [], 1)


@examples("docs/sdk.md", resuming="except Unavailable")
async def test_the_manuals_way_to_resume_gets_the_answer_and_refunds_once(tmp_path, resuming):
    exec(resuming, page := {})
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nactions: {refund: {risk: high}}\n")

    class GivesUpOnce:
        async def call(self, *action, **options):
            try:
                return await worker.call(*action, timeout=60 if options else 0.2, **options)
            except Unavailable:
                supervisor.approve(supervisor.decisions[0])
                raise

    with MemorySupervisor(policy) as supervisor:
        supervisor.executor().action("refund")(lambda grant: "refunded")
        async with supervisor.worker("a") as worker:
            reply = await page["refund"](GivesUpOnce(), {"amount": 5})
        assert (reply.result, len(supervisor.decisions), len(supervisor.grants)) == ("refunded", 1, 1)
