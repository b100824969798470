"""Changing a keyring. In the order rotate, promote, retire, no step refuses a key that is still in use."""

import os

from msgspec.structs import replace

from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.keys import SECRET_BYTES, Key, KeyName, Keyring


def why_reissue(key: Key, keyring: Keyring | None) -> str | None:
    """It completes "The key …". With no keyring, only the key's own age can be judged."""
    name = KeyName.parse(key.name)
    if name.role == "executor" and not key.seals:
        return "is from before grants were sealed, so it cannot read them"
    if keyring is None:
        return None
    if name.serial in keyring.revoked:
        return "is revoked"
    if name.generation not in keyring.generations or key.secret != keyring.secret_of(
        key.name.encode(), name.generation
    ):
        return "is from another keyring, or from a generation that is retired"
    if name.role == "executor" and (newest := max(keyring.generations)) not in key.seals:
        return f"cannot read the grants of generation {newest}, which seals them once it is promoted"
    return None


def rotate(keyring: Keyring) -> Keyring:
    """Add a generation. New keys come from it, but it signs nothing until executors have learnt its public key."""
    return replace(keyring, generations=keyring.generations | {max(keyring.generations) + 1: os.urandom(SECRET_BYTES)})


def promote(keyring: Keyring) -> Keyring:
    """Sign with the newest generation."""
    if keyring.signing == max(keyring.generations):
        raise SupervisorError("The newest generation already signs.", fix="run `supervisor-stream keys rotate` first")
    return replace(keyring, signing=max(keyring.generations))


def retire(keyring: Keyring, generation: int) -> Keyring:
    """Stop accepting a generation's keys."""
    if generation not in keyring.generations:
        raise SupervisorError(f"The keyring has no generation {generation}; it has {sorted(keyring.generations)}.")
    if generation >= keyring.signing:
        raise SupervisorError(
            f"Generation {generation} has not been replaced yet.",
            fix="rotate, give everyone a new key, and promote first",
        )
    return replace(
        keyring,
        generations={number: secret for number, secret in keyring.generations.items() if number != generation},
        retired_public_keys=keyring.retired_public_keys | {generation: keyring.public_keys()[generation]},
    )


def revoke(keyring: Keyring, serial: str) -> Keyring:
    return replace(keyring, revoked=keyring.revoked | {serial})
