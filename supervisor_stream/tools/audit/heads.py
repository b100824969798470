"""Chains' heads, saved so that a later check can tell whether a tail was cut off."""

from pathlib import Path

import msgspec
from msgspec import Struct

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.files import writing

HEADS_FORMAT = 1


class Head(Struct, kw_only=True):
    partition: int
    seq: int
    offset: int
    hash: str


class Heads(Struct, kw_only=True):
    version: int
    prefix: str
    heads: list[Head]


def load(path: Path) -> Heads:
    try:
        heads = msgspec.json.decode(path.read_bytes(), type=Heads)
    except OSError as error:
        raise SupervisorError(
            f"Cannot read the heads in {path}: {error.strerror}.", fix="the first time, give only --save-heads"
        ) from None
    except ValueError as error:
        raise SupervisorError(f"{path} is not a list of heads: {error}.", fix="use what --save-heads wrote") from None
    if heads.version > HEADS_FORMAT:
        raise SupervisorError(f"{path} has format {heads.version}.", fix="upgrade supervisor-stream")
    return heads


def save(heads: Heads, path: Path) -> None:
    with writing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(heads)) + b"\n")
