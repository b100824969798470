"""Ids that are remembered without their proposal: undated ones past `retention`, and those refused at a cap.

An entry of its own would cost each id more than its content, so up to 32 share one. An id goes into the first entry
with room among those named by its digest's first 0, 1, 2... digits. Nothing is ever moved, and a look-up tries each.
The digits are in base 4, because a wider fan-out leaves most entries of the last level nearly empty.
"""

import base64
import hashlib
from collections.abc import Iterator
from typing import Literal

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import (
    ENDINGS,
    STATE_FORMAT,
    Ending,
    EndingsEntry,
    ProposalEntry,
    forget_at,
    key_of,
)
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.records import EVERY_TENANT, Finding, Reply, State

_IDS_PER_ENTRY = 32
_LONGEST_PREFIX = 12  # room for 500 million ids
_TO_BASE_4 = b"0123" * 64
_SWEEP_WITHIN_MS = 3_600_000
_CONTENT_DIGITS = 12
_STATES: tuple[State, ...] = ("succeeded", "failed", "expired", "unknown", "revise", "blocked", "not_found")
"""Stored by position."""
_VERDICTS: dict[State, Literal["block", "revise"]] = {"blocked": "block", "revise": "revise"}


def find(ctx: Context, tenant: str, id: str) -> Ending | None:
    state, digest = ctx.state, ""
    for owner in (tenant, EVERY_TENANT):
        if (ENDINGS, owner) in state.counts:
            digest = digest or _digest(tenant, id)
            for key in _keys(owner, digest):
                entry = state.get(key, EndingsEntry) if state.may_contain(key, digest.encode()) else None
                if entry and (packed := entry.ids.get(digest)) and _until_ms(packed) > ctx.now_ms:
                    return _unpack(packed)
    return None


def new(until_ms: int, state: State, agent: str, content: str, rule: str, hidden: list[list[str]]) -> Ending:
    until_s = forget_at(until_ms) // 1000
    return Ending(until_s, state, content[:_CONTENT_DIGITS], _agent_digest(agent), rule, hidden)


def keep(ctx: Context, tenant: str, id: str, ending: Ending, owner: str | None = None) -> None:
    """`owner` is `*` for a tenant that may store nothing."""
    owner, digest = owner or tenant, _digest(tenant, id)
    for key in _keys(owner, digest):
        entry = ctx.state.get(key, EndingsEntry)
        if entry is None:
            entry = EndingsEntry(v=STATE_FORMAT, ids={})
            ctx.state.count(ENDINGS, owner, 1)
        if digest in entry.ids or len(entry.ids) < _IDS_PER_ENTRY:
            break
    assert entry is not None
    entry.ids[digest] = _pack(ending)
    _save(ctx, key, entry)


def keep_undated(ctx: Context, key: bytes) -> None:
    """As the proposal under `key` is forgotten."""
    policy, entry = ctx.policy, ctx.state.get(key, ProposalEntry)
    assert entry is not None
    # `retention` may have grown since the timer was set.
    ended_ms = max(entry.received_ms, (entry.due_ms or ctx.now_ms) - policy.retention_ms)
    until_ms = ended_ms + policy.undated_retention_ms
    if until_ms > ctx.now_ms:
        state: State = "not_found" if entry.forgotten else entry.state
        rule = next((finding.rule for finding in entry.findings if finding.verdict == _VERDICTS.get(state)), "")
        keep(
            ctx, entry.tenant, entry.id, new(until_ms, state, entry.agent, entry.fingerprint, rule, entry.first_hidden)
        )


def is_of(ending: Ending, agent: str, content: str = "") -> bool:
    """Either digest may be missing, and then matches."""
    same_content = content.startswith(ending.content) or not content
    return same_content and ending.agent == _agent_digest(agent)


def reply(ending: Ending, tenant: str, id: str, agent: str, request: str | None) -> Reply:
    forgotten = ending.state == "not_found"
    reason = f"This id has already ended as `{ending.state}`. Nothing runs again, and no details are kept."
    if forgotten:
        reason = "The proposal is older than the processor's memory, so it may already have been decided and run."
    verdict = _VERDICTS.get(ending.state)
    return Reply(
        id=id,
        tenant=tenant,
        agent=agent,
        state="blocked" if forgotten else ending.state,
        reason=reason,
        findings=[Finding(rule=ending.rule, verdict=verdict, reason=reason)] if verdict and ending.rule else [],
        actions=[],
        results=[],
        request=request,
        forgotten=forgotten,
    )


def sweep(ctx: Context, key: bytes) -> None:
    entry = ctx.state.get(key, EndingsEntry)
    assert entry is not None
    entry.ids = {digest: packed for digest, packed in entry.ids.items() if _until_ms(packed) > ctx.now_ms}
    if entry.ids:
        _save(ctx, key, entry)
    else:
        ctx.state.delete(key)


def _save(ctx: Context, key: bytes, entry: EndingsEntry) -> None:
    # An id stops counting on time. Its room is freed a little later, so that one write frees several.
    entry.due_ms = min(_until_ms(max(entry.ids.values())), _until_ms(min(entry.ids.values())) + _SWEEP_WITHIN_MS)
    ctx.state.put(key, entry)


def _pack(ending: Ending) -> str:
    """The time comes first, at a fixed width, so that packed endings sort by it."""
    fixed = f"{ending.until_s:010x}{_STATES.index(ending.state)}{ending.agent}{ending.content:<{_CONTENT_DIGITS}}"
    return fixed + ending.rule + (f"\0{encode(ending.hidden).decode()}" if ending.hidden else "")


def _unpack(packed: str) -> Ending:
    state, agent, content = _STATES[int(packed[10])], packed[11:17], packed[17:29].rstrip()
    rule, _, hidden = packed[29:].partition("\0")
    names = decoder(list[list[str]]).decode(hidden or "[]")
    return Ending(_until_ms(packed) // 1000, state, content, agent, rule, names)


def _until_ms(packed: str) -> int:
    return int(packed[:10], 16) * 1000


def _keys(owner: str, digest: str) -> Iterator[bytes]:
    longest = key_of(ENDINGS, owner) + digest[:_LONGEST_PREFIX].encode().translate(_TO_BASE_4)
    return (longest[:end] for end in range(len(longest) - _LONGEST_PREFIX, len(longest) + 1))


def _digest(tenant: str, id: str) -> str:
    return base64.b64encode(hashlib.sha256(f"{tenant}\0{id}".encode()).digest())[:14].decode()


def _agent_digest(agent: str) -> str:
    return hashlib.sha256(agent.encode()).hexdigest()[:6]
