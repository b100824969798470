"""The policy file, its expressions, and its durations and times."""

from contextlib import suppress
from decimal import Decimal

from supervisor_stream.core import Engine, Input
from supervisor_stream.policy import PolicyError, parse_duration, parse_policy, parse_time
from supervisor_stream.policy.cel import CompileError, compile_expression, compile_template, to_json
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol import codec, topics
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.times import from_ms
from tests.fuzz import Target

_NOW_MS = 1_799_143_200_000
_PLAN = [
    Input(topics.PROPOSALS, b'{"id":"p","agent":"a-1","actions":[{"name":"pay","args":{"n":5,"to":["a@b.test"]}}]}'),
    Input(topics.OUTCOMES, b'{"id":"p","step":0,"status":"succeeded","result":{"n":4}}'),
]


def scope() -> Scope:
    args = {"n": 7, "x": Decimal("0.1"), "s": "é a@b.test", "l": [1, "a", None, [True]], "m": {"k": {"j": 2}}}
    memory, scopes = (lambda name: ["a", 1]), (lambda agent: ["read"])
    return Scope("a-1", "t", "r", None, "why", {"c": 1}, ["read"], {"v": 3}, _NOW_MS, memory, scopes, "pay", args)


def policy_file(data: bytes) -> bool:
    try:
        policy = parse_policy(data.decode(errors="replace"))
    except PolicyError as error:
        assert error.diagnostics
        str(error).encode()
        return False
    # Whatever loads must be fit to judge by.
    engine = Engine()
    engine.load(policy, _NOW_MS)
    engine.handle(_PLAN, _NOW_MS)
    engine.tick(_NOW_MS + 86_400_000)
    if errors := engine.take().errors:
        raise errors[0]
    return True


POLICY = Target(
    policy_file,
    [
        "version: 1\nmode: shadow\ndefault: approve\ngrant_ttl: 5m\nretention: PT1H\ncapacity: {runs: 10_000}\n",
        "version: 1\nvars: {v: &x [1.5, yes], w: *x}\ntenants: {t: {vars: {v: ~}}}\nagents:\n  'a-*': {scopes: [s]}\n",
        "version: 1\nactions:\n  pay:\n    args: {n: {type: number, minimum: 0.5}, to: {type: array, items: string}}\n"
        "    optional: [n]\n    sensitive: [to]\n",
        "version: 1\nactions: {pay: {args: {n: {anyOf: [{enum: [1, no]}, {pattern: '^a+'}]}, to: array}}}\n",
        "version: 1\nactions: {p*: {remember: {m: args.n}, remember_result: {m: result}, timeout: 1h}}\n"
        "memory: {m: {per: [agent], ttl: 1d}}\nstop: {max_steps: 1, exempt: [pay]}\n",
        "version: 1\ndefault: escalate\nqueues: {q: {reviewers: ['group:g'], approvals: 2}}\nrules:\n- id: r\n"
        "  when: args.n > 1\n  then: escalate\n  queue: q\n  reason: >-\n    Over ${args.n}.\n",
        "version: 1\ndefault: approve\nbudgets:\n"
        "- {id: b, cost: args.n, settle: result.n, per: [run], limit: 9.5, window: month, timezone: Asia/Tokyo}\n",
    ],
    [
        *(
            "<<: ",
            "&x ",
            "*x",
            "!!str ",
            "!!binary ",
            "? ",
            "---\n",
            "%YAML 1.1\n",
            "|\n",
            ".nan",
            ".inf",
            "0x1F",
            "0o7",
        ),
        *("1e999", "2027-01-05", '"\\0"', '"\\ud800"', '"\\U0011FFFF"', "\ufeff", "\r\n", "\t", "{}", "[]", "null"),
        *("unless: ", "suggest: ", "risk: high", "multipleOf: ", "properties: ", "const: ", "format: ", "not: "),
    ],
)


def expression(data: bytes) -> bool:
    source = data.decode(errors="replace")
    with suppress(CompileError):
        compile_template(source).render(scope()).encode()
    try:
        compiled = compile_expression(source)
    except CompileError as error:
        error.message.encode()
        return False
    codec.encode(compiled.seen(scope()))
    try:
        codec.canonical(to_json(compiled.evaluate(scope())))
    except ExpressionError as error:
        if error.__cause__ is not None:  # only the last safety net keeps a cause
            raise
        str(error).encode()
        return False
    return True


CEL = Target(
    expression,
    [
        "args.n * args.x / 3 - vars.v % 2 >= 1e2 ? -args.n : 0x1F + 2u",
        "args.l.exists(i, i == 'a') && !has(args.m.k.z) || 'read' in scopes",
        "[1, 2, args.n].map(i, i > 1, {'k': i}).filter(m, m['k'] < 9)[0].k + size(memory.seen)",
        'args.s.matches(r\'^\\S+\') && args.s.startsWith(\'\\u00e9\') && args.s.contains("""a""")',
        "string(now + duration('1h30m') - timestamp('2027-01-01T00:00:00Z')) + string(now.getHours('Asia/Tokyo'))",
        "[int('12'), double(args.n), bytes(args.s) + b'\\x00', type(args.m) == map, sum([args.x, 1])]",
        "args.s.split(' ')[1].substring(1, args.n).replace('b', 'c').upperAscii().indexOf('C')",
        "'${args.l} of ${ {1: args.x}[1] }' // a template too",
    ],
    [
        *("args.n", "args.x", "args.s", "args.l", "args.m", "now", "null", "1e308", "9223372036854775807", "-1", "0.0"),
        *(".all(i, ", ".exists_one(i, ", ".join(", ".trim()", ".charAt(", ".lastIndexOf(", ".getDayOfYear(", "uint("),
        *("bool(", "dyn(", "timestamp(", "duration(", "'9999-12-31T23:59:59Z'", "'+14:00'", "'\\ud800'", "${", ".?"),
    ],
)


def times(data: bytes) -> bool:
    text = data.decode(errors="replace")
    with suppress(SupervisorError):
        length_ms = parse_duration(text)
        assert length_ms >= 0 and parse_duration(f"{length_ms}ms") == length_ms
        return True
    with suppress(SupervisorError):
        time_ms = parse_time(text)
        assert parse_time(from_ms(time_ms).isoformat()) == time_ms
        return True
    return False


TIMES = Target(
    times,
    ["1h30m", "1.5 hours, and 2 s", "P1W2DT3H.5S", "2027-01-05T10:00:00.123Z", "2027-01-05 11:00 +01:00"],
    ["ms", "month", "UTC", "0001-01-01", "9999-12-31", "W53", "+23:59", "\u0663", "\u017f", "\u212a"],
)
