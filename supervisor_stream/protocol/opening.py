"""Reading grants and replies with a key. A record that has no seal is the plain case, and reads as it is."""

from msgspec import Struct

from supervisor_stream.protocol import topics
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.keys import Key
from supervisor_stream.protocol.records import Grant, Reply
from supervisor_stream.protocol.seals import BadSeal, unseal


class _Outside(Struct, gc=False):
    tenant: str
    executor: str = ""
    generation: int = 0
    wraps: bytes = b""
    sealed: bytes | None = None


_read_outside = decoder(_Outside).decode
_read_grant = decoder(Grant).decode
_read_reply = decoder(Reply).decode


def open_grant(value: bytes, key: Key | None, prefix: str) -> Grant:
    """Verify its signature first: a seal does not say who made it. Raises `BadSeal`, or ValueError for no grant."""
    outside = _read_outside(value)
    if outside.sealed is None:
        return _read_grant(value)
    if key is None:
        raise BadSeal("it is sealed, and this executor has no key")
    secret = key.grant_secret(outside.generation, outside.tenant, outside.executor, outside.wraps)
    return _read_grant(unseal(secret, topics.APPROVED, prefix, outside.sealed))


def open_reply(value: bytes, key: Key | None, prefix: str) -> Reply:
    """Raises `BadSeal`, or ValueError for what is no reply."""
    sealed = _read_outside(value).sealed
    if sealed is None:
        return _read_reply(value)
    if key is None:
        raise BadSeal("it is sealed, and this worker has no key")
    return _read_reply(unseal(key.secret, topics.REPLIES, prefix, sealed))
