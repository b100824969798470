"""The three input topics, against a partition with an escalation, a plan under way and an unknown step."""

from functools import cache, partial

from supervisor_stream.core import Engine, Input
from supervisor_stream.core.entries import PARTITION_KEY
from supervisor_stream.core.replay import DIGEST_OPTIONAL
from supervisor_stream.policy import parse_policy
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.limits import MAX_RECORD_BYTES
from supervisor_stream.protocol.records import Grant, Joined, Recall
from tests.fuzz import Target
from tests.fuzz.wire import JSON_WORDS

_NOW_MS = 1_799_143_200_000  # 2027-01-05T10:00:00Z
_YEAR_MS = 365 * 86_400_000
_SECRET = b"only-the-executor-may-see-this"
_read_grant, _read_recall, _read_joined = (codec.decoder(kind).decode for kind in (Grant, Recall, Joined))
_POLICY = parse_policy("""
version: 1
actions:
  look: {remember: {seen: args.customer, asked: args.customer}, remember_result: {orders: result}}
  refund:
    args: {amount: number, note: {type: string, maxLength: 20}, copies: {type: integer, default: 1}}
    optional: [note, copies]
    remember_result: {orders: result}
  mail: {args: {to: array}}
  sign_in: {risk: high, sensitive: [password]}
memory:
  seen: {per: [context], ttl: 1h}
rules:
  - {id: large, action: refund, when: args.amount > 100, then: escalate, reason: '${args} for ${intent}'}
  - {id: too-large, action: refund, when: args.amount > 1000, then: block}
  - {id: outside, action: mail, when: "emails(args.to).exists(e, e.domain != 'example.com')", then: revise,
     suggest: {to: "[]"}}
budgets:
  - {id: spend, action: refund, cost: args.amount, settle: result.amount, per: [agent], limit: 900, window: day,
     then: revise}
stop: {max_repeats: 1, max_refusals: 1}
""")


def _proposal(id: str, *actions: str) -> str:
    return f'{{"id":"{id}","agent":"a","run":"r","actions":[{",".join(actions)}]}}'


def _refund(amount: int) -> str:
    return f'{{"name":"refund","args":{{"amount":{amount}}}}}'


def _engine(stored: dict[bytes, bytes]) -> Engine:
    engine = Engine(dict(stored), handlers=DIGEST_OPTIONAL)
    engine.load(_POLICY, _NOW_MS)
    return engine


@cache
def _stored() -> dict[bytes, bytes]:
    sign_in = f'{{"name":"sign_in","args":{{"password":"{_SECRET.decode()}"}}}}'
    proposals = (
        _proposal("e", _refund(500), sign_in),
        _proposal("p", _refund(5), _refund(6)),
        _proposal("u", _refund(7)),
        _proposal("l", '{"name":"look","args":{"customer":"c"}}'),
    )
    engine = _engine({})
    engine.handle([Input(topics.PROPOSALS, proposal.encode()) for proposal in proposals], _NOW_MS)
    engine.handle([Input(topics.OUTCOMES, b'{"id":"u","step":0,"status":"unknown"}')], _NOW_MS)
    engine.take()
    return engine.state.data


def handle(topic: str, data: bytes) -> bool:
    engine = _engine(_stored())
    engine.handle([Input(topic, data)], _NOW_MS)
    batch = engine.take()
    if batch.errors:
        raise batch.errors[0]
    [record] = batch.records
    assert record.kind != "invalid" or list(batch.changes) == [PARTITION_KEY]
    for output in batch.outputs:
        assert len(output.value) <= MAX_RECORD_BYTES
        if output.topic != topics.APPROVED:
            assert _SECRET not in output.value
        elif record.verdict is None:
            (_read_recall if record.kind == "command" else _read_joined)(output.value)
        elif (grant := _read_grant(output.value)).action.name == "refund":
            assert 0 <= grant.args["amount"] <= (900 if grant.reviews else 100)

    # Whatever was stored can be restored, and its timers can fire.
    restored = _engine(engine.state.data)
    assert restored.state.counts == engine.state.counts
    restored.tick(_NOW_MS + _YEAR_MS)
    if errors := restored.take().errors:
        raise errors[0]
    return record.result == "applied" or any(output.topic == topics.APPROVED for output in batch.outputs)


PROPOSALS = Target(
    partial(handle, topics.PROPOSALS),
    [
        _proposal("n", _refund(50), '{"name":"mail","args":{"to":["Ana <ana@example.com>"]}}'),
        _proposal("n", '{"name":"refund","args":{"amount":"950.5","note":"x","other":1}}'),
        '{"id":"n","tenant":"default","agent":"a","branch":"b","intent":"i","context":{"k":[1.5]},"request":"q",'
        '"undated":true,'
        '"created_at":"2027-01-05T10:00:00Z","decide_by":"2027-01-05T11:00:30.5+01:00",'
        '"actions":[{"name":"look","args":{"customer":["c",2]}},{"name":"sign_in","args":{"password":"x"}}]}',
        '{"op":"cancel","id":"p","agent":"a"}',
        '{"op":"status","id":"e","agent":"a"}',
    ],
    JSON_WORDS,
    is_json=True,
)
_BY = '"id":"c","tenant":"default","by":"ana"'
COMMANDS = Target(
    partial(handle, topics.COMMANDS),
    [
        f'{{{_BY},"type":"review","proposal":"e","decision":"approve","groups":["g"],"comment":"fine"}}',
        f'{{{_BY},"type":"review","proposal":"e","decision":"approve","actions":[{_refund(80)},{{"name":"sign_in"}}]}}',
        f'{{{_BY},"type":"review","proposal":"e","decision":"revise","actions":[{_refund(80)}]}}',
        f'{{{_BY},"type":"halt","agent":"*","run":"r","action":"re*d","created_at":"2027-01-05T10:00:00Z"}}',
        '{"id":"c","tenant":"d?f*","by":"ana","type":"halt","agent":"?"}',
        f'{{{_BY},"type":"forget","memory":"asked","key":["r"]}}',
        f'{{{_BY},"type":"adjust","budget":"spend","key":["a"],"amount":1.5,"until":"2027-02-01T00:00:00Z"}}',
        f'{{{_BY},"type":"resolve","proposal":"u","step":0,"status":"succeeded"}}',
    ],
    [*JSON_WORDS, "resume", "reject", '"only":"halt",', "seen"],
    is_json=True,
)
OUTCOMES = Target(
    partial(handle, topics.OUTCOMES),
    [
        '{"id":"p","tenant":"default","step":0,"status":"succeeded","result":{"amount":4.5,"items":[1,"x"]}}',
        '{"id":"j","step":0,"status":"unknown","join":{"executor":"default","group":"g","partitions":[0,7]}}',
        '{"id":"u","step":0,"status":"succeeded","result":{"amount":9},"idempotency_key":null}',
        '{"id":"p","step":0,"status":"failed","error":"declined","result":[{"a":NaN,"a":"\\u0000]"}]}',
    ],
    [*JSON_WORDS, "expired", "unknown", "omitted"],
    is_json=True,
)
