"""The SDK on a broker with TLS, SCRAM and ACLs."""

import asyncio

import pytest

from supervisor_stream import Executor, SupervisorError, Unavailable, Worker
from tests.sdk.grants import Office, grant
from tests.support.kafka import read


@pytest.fixture(scope="module")
def roles(secured_kafka):
    return secured_kafka.deploy(executors=("payments",))


async def test_the_generated_acls_are_enough_for_an_executor_and_a_worker(roles, tmp_path):
    office = Office(roles["processor"], tmp_path)
    executor = Executor("payments", connection=roles["executor:payments"], key=office.key_file)
    executor.fallback(lambda grant: None)

    async with executor, Worker("support-7", connection=roles["worker"], unsigned=True) as worker:
        await office.issue(grant("g"))
        assert await office.statuses(1) == [("g", "succeeded")]
        call = asyncio.create_task(worker.call("refund", id="p", timeout=120))
        assert (await asyncio.to_thread(read, roles["processor"], "proposals", count=2))[1].json["id"] == "p"
    with pytest.raises(Unavailable, match="closed"):
        await call


async def test_a_missing_acl_is_named_with_the_principal_and_the_resource(roles):
    user = roles["executor:payments"]
    with pytest.raises(SupervisorError, match=f"{user.principal} is not allowed to use the group `{user.prefix}email`"):
        await Executor("email", connection=user, unsigned=True).run()
    with pytest.raises(
        Unavailable, match=f"{user.principal} is not allowed to use the topics? `{user.prefix}proposals`"
    ):
        await Worker("support-7", connection=user, unsigned=True).call("refund")
