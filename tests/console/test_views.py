"""The views and the merging of answers, with no broker."""

import asyncio
from types import SimpleNamespace

from supervisor_stream.console import backend, inbox, proposals
from supervisor_stream.console.access import Access, Assignment
from supervisor_stream.console.history import AuditHistory
from supervisor_stream.console.queries import ListQuery
from supervisor_stream.core import Engine, Input
from supervisor_stream.kafka.connection import Connection
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import topics
from supervisor_stream.protocol.audit import AuditRecord
from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.times import from_ms
from tests.console.deployment import POLICY, action, refund

ACCESS = Access([Assignment(who=["*"], role="operator", tenants=["*"])])


def new_console(connection=None, **settings):
    connection = connection or Connection("127.0.0.1:1")
    given = {"key": None, "url": "", "secret": b"", "access": ACCESS, "oidc": None} | settings
    return backend.Console(backend.ConsoleSettings(connection=connection, **given))


def message(value, key=None):
    return SimpleNamespace(key=key, value=value, offset=0)


def engine_with(*actions):
    engine = Engine()
    engine.load(parse_policy(POLICY), 0)
    plans = [{"id": f"p-{n}", "agent": "a", "intent": "escalated", "actions": [one]} for n, one in enumerate(actions)]
    engine.handle([Input(topics.PROPOSALS, encode(plan)) for plan in plans], 0)
    return engine


def show_state(console, engine):
    console.state.apply(0, [message(value, key) for key, value in engine.take().changes.items()])


def audit_record(seq=0, **fields):
    return AuditRecord(
        **{"v": 1, "partition": 0, "seq": seq, "prev": "", "at": from_ms(seq), "kind": "command", "result": "applied"}
        | fields
    )


def test_the_state_view_keeps_only_what_waits_for_people_and_skips_what_it_does_not_know():
    console, engine = new_console(), engine_with(refund(5), action("set_password", password="x"))
    show_state(console, engine)
    console.state.apply(0, [message(b"?", b"runtime\0*\0"), message(None), message(b'"unknown"', b"proposal\0t\0x")])

    assert [(entry.id, entry.sealed) for entry in console.state.inbox] == [("p-1", None)]

    engine.tick(2 * 86_400_000)
    show_state(console, engine)
    assert console.state.inbox == []
    assert [entry.id for entry in console.state.unknown.values()] == ["p-0"]


def test_an_argument_that_becomes_sensitive_while_it_waits_is_hidden_from_then_on():
    console, engine = new_console(), engine_with(action("publish", pin="8675309", title="Sale"))
    engine.load(parse_policy(POLICY.replace("publish: {risk: high", "publish: {sensitive: [pin], risk: high")), 1)
    show_state(console, engine)
    person = ACCESS.person("ana", [])

    (shown,) = inbox.escalations(console, person, ListQuery(q="sale")).items[0].actions

    assert (shown.args, shown.hidden) == ({"title": "Sale"}, ["pin"])
    assert inbox.escalations(console, person, ListQuery(q="8675")).total == 0


def test_someone_in_two_queues_is_shown_under_the_one_that_nobody_else_serves():
    console, engine = new_console(), Engine()
    engine.load(parse_policy(POLICY.replace('["group:legal"]', '["group:legal"], approvals: 2')), 0)
    plan = {"id": "p", "agent": "a", "actions": [refund(5000), action("sign")]}
    engine.handle([Input(topics.PROPOSALS, encode(plan))], 0)

    def vote(by, *groups):
        show_state(console, engine)
        review = {"type": "review", "id": by, "tenant": "default", "by": by, "groups": groups, "proposal": "p"}
        review |= {"decision": "approve", "digest": console.state.inbox[0].escalation.digest}
        engine.handle([Input(topics.COMMANDS, encode(review))], 0)
        show_state(console, engine)
        (shown,) = inbox.escalations(console, ACCESS.person("ana", []), ListQuery()).items
        return {quorum.queue: quorum.approved_by for quorum in shown.quorums}

    assert vote("ana", "finance", "legal") == {"finance": ["ana"], "legal": []}
    assert vote("bo", "finance") == {"finance": ["bo"], "legal": ["ana"]}


async def test_an_escalation_that_audit_tells_of_first_is_shown_once_it_can_be_answered():
    console, batch = new_console(), engine_with(refund(5000)).take()
    console.history.apply(0, [message(one.value) for one in batch.outputs if one.topic == topics.AUDIT])
    state = [message(value, key) for key, value in batch.changes.items()]
    asyncio.get_running_loop().call_soon(console.state.apply, 0, state)

    assert (await proposals.settled_detail(console, ACCESS.person("ana", []), "default", "p-0")).digest


def test_history_is_bounded_and_a_busy_partition_does_not_push_out_a_quiet_one():
    history = AuditHistory(max_events=100)
    assert history.start({0: range(10), 1: range(1_000_000)}) == {0: 0, 1: 1_000_000 - 190}

    history.apply(0, [message(encode(audit_record(id="quiet")))])
    history.apply(1, [message(encode(audit_record(seq, id=f"busy-{seq}"))) for seq in range(1, 1_001)])

    kept = [event.id for event in history.newest_first()]
    assert (len(kept) <= 100, kept[0], kept[-1]) == (True, "busy-1000", "quiet")
    assert history.complete_since_ms() == int(kept[-2].removeprefix("busy-"))


async def test_a_background_task_that_fails_is_started_again(deployment, monkeypatch):
    monkeypatch.setattr(backend, "_RESTART_S", 0)
    starts = asyncio.Queue()

    async def task(console):
        starts.put_nowait(console)
        if starts.qsize() == 1:
            raise RuntimeError("a bug")

    console = new_console(deployment.connection, tasks=[task])
    async with console.running(), asyncio.timeout(60):
        while starts.qsize() < 2:
            await asyncio.sleep(0.01)
    assert starts.get_nowait() is console
