"""What earlier actions left for later rules to see."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core import runs
from supervisor_stream.core.budgets import MAX_KEY_BYTES
from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import MEMORY, STATE_FORMAT, MemoryEntry, ProposalEntry, Remembered, forget_at
from supervisor_stream.policy.cel import to_json
from supervisor_stream.policy.model import Memory
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.codec import canonical

_MAX_BYTES = 512 * 1024
_ITEM_OVERHEAD_BYTES = 112


class MemoryFull(Exception):
    """A cap would be passed."""


class Recollection:
    """The memories as one proposal sees them, with additions that take effect on `save`."""

    def __init__(self, ctx: Context, entry: ProposalEntry) -> None:
        self._ctx, self._entry = ctx, entry
        self._drafts: dict[bytes, tuple[Memory, MemoryEntry]] = {}
        self._finding_key = False

    def read(self, name: str, scope: Scope, step: int) -> list[Any]:
        """Without what this step or a later one remembered. Raises `ExpressionError`."""
        found = self._current(self._key(self._ctx.policy.memories[name], scope))
        if found.gap is not None:
            raise ExpressionError(f"memory.{name} is incomplete, because {found.gap.value}")
        scope.spend(len(found.items) // 8)
        token = self._entry.token
        return [item.value for item in found.items if item.by != token or item.step < step]

    def add(self, memory: Memory, value: Any, scope: Scope, step: int | None) -> None:
        """`step` is None for a result, which every check may see. Raises `ExpressionError` or `MemoryFull`."""
        value = to_json(value)
        values = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
        if not values:
            return
        key = self._key(memory, scope)
        draft = self._current(key)
        scope.spend(len(values) + len(draft.items))
        draft.items = self._merged(memory, draft.items, values, step)
        self._check_room(key)
        self._drafts[key] = memory, draft

    def expect(self, memory: Memory, scope: Scope) -> None:
        """A result cannot be refused, so at the cap its action is. Raises `ExpressionError` or `MemoryFull`."""
        if self._ctx.state.counts[MEMORY, self._entry.tenant] >= self._ctx.policy.capacity.memories:
            self._check_room(self._key(memory, scope))

    def add_gap(self, memory: Memory, cause: str, scope: Scope) -> None:
        """A rule must not take a memory that missed something for a clean one, so reading it will fail."""
        try:
            key = self._key(memory, scope)
        except ExpressionError:
            return  # no rule could tell which key to read either
        draft = self._current(key)
        draft.gap = Remembered(value=cause, until_ms=self._until_ms(memory))
        self._drafts[key] = memory, draft

    def save(self) -> None:
        ctx, tenant = self._ctx, self._entry.tenant
        for key, (memory, draft) in self._drafts.items():
            ends_ms = [item.until_ms for item in (*draft.items, draft.gap) if item is not None]
            if memory.per is None:
                runs.own_memory(ctx, self._entry, memory.name)
                draft.due_ms = None
            else:
                draft.due_ms = None if None in ends_ms else forget_at(max(end or 0 for end in ends_ms))
            if ctx.state.get(key, MemoryEntry) is None:
                ctx.state.count(MEMORY, tenant, 1)
            ctx.state.put(key, draft)

    def _key(self, memory: Memory, scope: Scope) -> bytes:
        if memory.per is None:
            return runs.memory_key(scope.tenant, scope.run, memory.name)
        if self._finding_key:
            raise ExpressionError(f"the `per` of memory.{memory.name} depends on a memory")
        self._finding_key = True
        try:
            values = canonical([to_json(expression.evaluate(scope)) for expression in memory.per])
        finally:
            self._finding_key = False
        if len(values) > MAX_KEY_BYTES:
            raise ExpressionError(f"the `per` values of memory.{memory.name} are over {MAX_KEY_BYTES:,} bytes")
        return f"{MEMORY}\0{scope.tenant}\0{memory.name}\0".encode() + values

    def _current(self, key: bytes) -> MemoryEntry:
        """A copy, without what has run out."""
        found = self._drafts[key][1] if key in self._drafts else self._ctx.state.get(key, MemoryEntry)
        if found is None:
            return MemoryEntry(v=STATE_FORMAT)
        gap = found.gap if found.gap is not None and self._lasts(found.gap) else None
        return replace(found, items=[item for item in found.items if self._lasts(item)], gap=gap)

    def _lasts(self, item: Remembered) -> bool:
        return item.until_ms is None or item.until_ms > self._ctx.now_ms

    def _until_ms(self, memory: Memory) -> int | None:
        return None if memory.ttl_ms is None else self._ctx.now_ms + memory.ttl_ms

    def _merged(
        self, memory: Memory, items: list[Remembered], values: Iterable[Any], step: int | None
    ) -> list[Remembered]:
        by = None if step is None else self._entry.token
        until_ms = self._until_ms(memory)
        merged = {canonical(item.value): item for item in items}
        for value in values:
            spelt = canonical(value)
            if (earlier := merged.get(spelt)) is None:
                merged[spelt] = Remembered(value=value, until_ms=until_ms, by=by, step=step or 0)
            else:
                merged[spelt] = replace(earlier, until_ms=until_ms, by=by if earlier.by == by else None)
        most = self._ctx.policy.capacity.memory_values
        if len(merged) > max(most, len(items)):
            raise MemoryFull(f"memory.{memory.name} is at its cap of {most:,} values")
        if sum(map(len, merged)) + _ITEM_OVERHEAD_BYTES * len(merged) > _MAX_BYTES:
            raise MemoryFull(f"memory.{memory.name} is at its cap of {_MAX_BYTES:,} bytes")
        return list(merged.values())

    def _check_room(self, key: bytes) -> None:
        state, most = self._ctx.state, self._ctx.policy.capacity.memories
        if state.get(key, MemoryEntry) is None:
            new = sum(state.get(drafted, MemoryEntry) is None for drafted in {*self._drafts, key})
            if state.counts[MEMORY, self._entry.tenant] + new > most:
                raise MemoryFull(f"the tenant is at its cap of {most:,} memories")
