"""Whose key opens what, with the raw records in hand."""

import base64
import json

import pytest

from supervisor_stream import Executor
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.opening import open_grant, open_reply
from supervisor_stream.protocol.seals import BadSeal, derived_grant_secret, unseal
from supervisor_stream.protocol.signatures import Notary
from tests.support.kafka import produce, read


def raw(deployment, topic, tenant, count):
    def ours(records):
        return [record for record in records if record.json.get("tenant") == tenant]

    return ours(read(deployment.connection, topic, until=lambda records: len(ours(records)) >= count))


async def test_a_reply_opens_only_with_the_key_that_asked(deployment, tenant, new_worker, executor):
    issue, prefix = deployment.keyring.issue, deployment.connection.prefix
    ours = issue("worker", tenants=(tenant,), names=("support-7",))
    others = [issue("worker", tenants=(tenant,), names=("support-7",)), issue("worker"), *deployment.keys.values()]
    executor.fallback(lambda grant: "private " * grant.args["times"])
    async with executor, new_worker(ours) as worker:
        for times in (1, 1_000):
            assert (await worker.call("post", {"body": "", "times": times})).results[0].result == "private " * times

    records = raw(deployment, topics.REPLIES, tenant, 5)
    [part] = [record.json for record in records if "part_of" in record.json]
    assert b"private" not in base64.b64decode(part["data"])
    for record in (record for record in records if "state" in record.json):
        assert record.json.keys() <= {"id", "tenant", "agent", "state", "request", "serial", "sealed"}
        assert open_reply(record.value, ours, prefix).state == record.json["state"]
        for key in others:
            with pytest.raises(BadSeal):
                open_reply(record.value, key, prefix)


def test_a_grant_opens_only_with_a_key_for_its_executor_and_tenant(deployment, tenant):
    deployment.propose(tenant, {"name": "pay", "args": {"iban": "private"}})
    [record], prefix = raw(deployment, topics.APPROVED, tenant, 1), deployment.connection.prefix
    sealed, wraps = (base64.b64decode(record.json[name]) for name in ("sealed", "wraps"))
    assert b"private" not in record.value + sealed

    def key(tenants, names):
        return deployment.keyring.issue("executor", tenants=(tenants,), names=(names,))

    for covering in (key(tenant, "payments"), key("tenant-*", "pay*"), key("*", "*"), key(f"{tenant}*", "payments*")):
        assert open_grant(record.value, covering, prefix).args == {"iban": "private"}
    strangers = [(tenant, name) for name in ("mail", "pay", "payments2", "m*", "payments2*")]
    strangers += [(other, "*") for other in ("other", tenant[:-1], f"{tenant}0", f"{tenant}0*", "other*")]
    for stranger in (key(*patterns) for patterns in strangers):
        with pytest.raises(BadSeal):
            open_grant(record.value, stranger, prefix)
        # Nor does it help to skip the library's check, and use the key's secret as that of a pattern that matches.
        [held] = stranger.seals[record.json["generation"]]
        for names in ("payments", *(f"{'payments'[:n]}*" for n in range(9))):
            for tenants in (tenant, *(f"{tenant[:n]}*" for n in range(len(tenant) + 1))):
                with pytest.raises(BadSeal):
                    secret = derived_grant_secret(((names, tenants, held),), tenant, "payments", wraps)
                    unseal(secret, topics.APPROVED, prefix, sealed)


async def test_a_seal_that_does_not_open_runs_nothing_and_the_next_grant_runs(deployment, tenant, new_worker, caplog):
    connection, ran = deployment.connection, []
    deployment.propose(tenant, {"name": "pay", "args": {}}, run="r")
    [record] = raw(deployment, topics.APPROVED, tenant, 1)
    # It is well signed, so only its seal can stop it.
    value = json.dumps(record.json | {"executor": "mail"}).encode()
    headers = Notary(deployment.keyring, connection.prefix).sign(topics.APPROVED, value)
    _, offset = produce(connection, topics.APPROVED, value, headers=headers, partition=record.partition)

    mail = Executor("mail", connection=connection, key=deployment.keys["executor"])
    mail.fallback(lambda grant: ran.append(grant.id))
    async with mail, new_worker() as worker:
        assert (await worker.call("mail", id="next", run="r")).ok
    assert ran == ["next"]
    assert f"approved/{record.partition}/{offset}: its seal does not open" in caplog.text
