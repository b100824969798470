"""The agent against its real policy, with no broker. Run `pytest` in this directory."""

from pathlib import Path

from agent import handle
from tools import serve

from supervisor_stream.testing import MemorySupervisor


def test_an_order_is_refunded_up_to_its_limit_once_a_month() -> None:
    policy = Path(__file__).with_name("policy.yaml")
    with MemorySupervisor(policy) as supervisor, supervisor.blocking_worker("support") as worker:
        serve(supervisor.executor())

        assert handle(worker, "o-1") == "I have refunded 100."
        assert handle(worker, "o-1").startswith("I could not help")
        supervisor.advance("31d")
        assert handle(worker, "o-1") == "I have refunded 100."
