"""Results that are too large for one record: cutting them into parts, and the note for one that cannot be carried."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.limits import PART_BYTES
from supervisor_stream.protocol.records import Parts
from supervisor_stream.protocol.seals import NONCE_BYTES


def note(cause: str, beginning: str | None = None) -> dict[str, str]:
    """What stands in for a result that cannot be carried."""
    said = {"omitted": f"The result was left out, because {cause}."}
    return said if beginning is None else said | {"beginning": beginning}


def is_note(result: Any) -> bool:
    return isinstance(result, dict) and "omitted" in result and result.keys() <= {"omitted", "beginning"}


def describe(parts: Sequence[bytes]) -> Parts:
    """Of the parts as they travel, since the hash of what they encrypt could give a secret away."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return Parts(count=len(parts), size_bytes=sum(map(len, parts)), sha256=digest.hexdigest())


def split(whole: bytes, key: bytes | None = None) -> list[bytes]:
    """A part's nonce is its number, so `key` must be one that encrypts nothing else."""
    parts = [whole[start : start + PART_BYTES] for start in range(0, len(whole), PART_BYTES)]
    if key is None:
        return parts
    cipher = AESGCM(key)
    return [cipher.encrypt(number.to_bytes(NONCE_BYTES), part, None) for number, part in enumerate(parts)]


def join(expected: Parts, parts: Mapping[int, bytes], key: bytes | None = None) -> bytes:
    """Raises `Unreadable`."""
    if (missing := next((number for number in range(expected.count) if number not in parts), None)) is not None:
        raise Unreadable(f"its part {missing} of {expected.count} is missing")
    found = [parts[number] for number in range(expected.count)]
    if describe(found).sha256 != expected.sha256:
        raise Unreadable("its parts do not match their hash, so one was altered")
    if key is None:
        return b"".join(found)
    try:
        cipher = AESGCM(key)
        return b"".join(cipher.decrypt(number.to_bytes(NONCE_BYTES), part, None) for number, part in enumerate(found))
    except InvalidTag:
        raise Unreadable("its parts were encrypted under another keyring") from None
