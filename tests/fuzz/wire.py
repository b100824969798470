"""Exact JSON, key names and signature headers."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from supervisor_stream.protocol import codec, headers, topics
from supervisor_stream.protocol.keys import Key, KeyName, Keyring
from supervisor_stream.protocol.signatures import BadSignature, Notary, sign_input, verify_output
from tests.fuzz import Target

JSON_WORDS = [
    *("\\u0000", "\\ud800", "\\ud83d\\ude00", "\\u003a", "\\u0061", '"a":1,', "null", "true", "NaN", "-0", "1e308"),
    *("5e-324", "1e999", "0e99", "0.10000000000000001", "18446744073709551615", "-9223372036854775808", "[" * 31),
]


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("duplicate key")
    return dict(pairs)


def _fraction(text: str) -> Decimal:
    if Decimal(repr(float(text))) != Decimal(text):
        raise ValueError("a double would change it")
    return Decimal(text)


def _check(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > 32:
            raise ValueError("too deep")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, depth + 1)
    elif isinstance(value, float):
        raise ValueError("NaN or infinity")
    elif isinstance(value, str) and b"\0" in value.encode():  # a lone surrogate does not encode
        raise ValueError("NUL")
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("over 64 bits")


def _slow_parse(data: bytes) -> list[Any]:
    """The value in a list, or an empty list for a refusal, by the standard library and the plainest checks."""
    try:
        value = json.loads(data.decode(), object_pairs_hook=_distinct, parse_float=_fraction)
        _check(value)
    except (ValueError, ArithmeticError, RecursionError):
        return []
    return [value]


def exact_json(data: bytes) -> bool:
    expected = _slow_parse(data)
    try:
        value, compact = codec.parse(data)
    except codec.Unreadable as cause:
        assert not expected, cause
        str(cause).encode()
        return False
    assert [value] == expected == _slow_parse(compact)
    assert codec.canonical(codec.parse(compact)[0]) == codec.canonical(value)
    assert json.loads(codec.canonical(value), parse_float=Decimal) == value
    return True


CODEC = Target(
    exact_json,
    ['{"a":[1,2.50,-3e2,null,true],"b":{"c":"d:\\u00e9\\n"},"é":18446744073709551615}', "[" * 32 + "]" * 32, "0.1"],
    JSON_WORDS,
    is_json=True,
)

_KEYRING = Keyring(version=1, generations={1: b"g" * 32}, signing=1, state_secret=b"s" * 32, revoked=frozenset({"0"}))
_NOTARY = Notary(_KEYRING, "")
_PUBLIC_KEYS = _KEYRING.public_keys()
_NAME = "worker;acme,big%2Cco;support-*;1;9f2c01ab"
_KEY = Key(version=1, name=_NAME, secret=_KEYRING.secret_of(_NAME.encode(), 1), public_keys={})
_SIGNED_INPUT = b"\n".join([*(value for _, value in sign_input(_KEY, topics.PROPOSALS, "", b"{}")), b"{}"])
_SIGNED_GRANT = b"\n".join([*(value for _, value in _NOTARY.sign(topics.APPROVED, b"[]")), b"[]"])


def signatures(data: bytes) -> bool:
    """Three lines: the key's name, the signature and the value."""
    name, signature, value = [*data.split(b"\n", 2), b"", b""][:3]
    headers.traceparent(name)
    try:
        key = KeyName.parse(name.decode("ascii"))
    except ValueError:
        pass
    else:
        assert KeyName.parse(str(key)) == key
        key.covers_tenant(value.decode(errors="replace"))

    with suppress(BadSignature):
        _NOTARY.verify(topics.PROPOSALS, value, name, signature)
        assert data == _SIGNED_INPUT
        return True
    with suppress(BadSignature):
        verify_output(_PUBLIC_KEYS, topics.APPROVED, "", value, [(headers.KEY, name), (headers.SIGNATURE, signature)])
        assert value == b"[]"
        return True
    return False


SIGNATURES = Target(
    signatures,
    [_SIGNED_INPUT.decode(), _SIGNED_GRANT.decode()],
    ["executor", "console", "halt", ";0", "%00", "%ff", "*", "=", f"00-{'1' * 32}-{'2' * 16}-01"],
)
