"""What earlier actions left for later rules to see."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from supervisor_stream.core import memory_pages, runs
from supervisor_stream.core.budgets import MAX_KEY_BYTES
from supervisor_stream.core.context import Context, Refused
from supervisor_stream.core.entries import IDLE_MEMORY, MEMORY, ProposalEntry, Remembered, key_of
from supervisor_stream.core.masks import masks_in
from supervisor_stream.core.memory_pages import Contents
from supervisor_stream.core.vault import SealBroken
from supervisor_stream.policy.cel import to_json
from supervisor_stream.policy.functions.mentions import comparable
from supervisor_stream.policy.model import Memory
from supervisor_stream.policy.scope import ExpressionError, Scope
from supervisor_stream.protocol.audit import MemoryEffect
from supervisor_stream.protocol.codec import canonical
from supervisor_stream.protocol.commands import Forget

_MAX_BYTES = 8 * 1024 * 1024
_MAX_VALUE_BYTES = 512 * 1024
_ITEM_OVERHEAD_BYTES = 112


class MemoryFull(Exception):
    """A cap would be passed."""


class Recollection:
    """The memories as one proposal sees them, with additions that take effect on `save`."""

    def __init__(self, ctx: Context, entry: ProposalEntry) -> None:
        self._ctx, self._entry = ctx, entry
        self._drafts: dict[bytes, tuple[Memory, Contents]] = {}
        self._effects: list[MemoryEffect] = []
        self._added: list[tuple[bytes, list[Remembered], int | None]] = []
        self._finding_key = False

    def read(self, name: str, scope: Scope, step: int) -> list[Any]:
        """Without what this step or a later one remembered. Raises `ExpressionError`."""
        memory = self._ctx.policy.memories[name]
        found = self._current(self._place(memory, scope)[1])
        if found.gap is not None:
            raise ExpressionError(f"memory.{name} is incomplete, because {found.gap.value}")
        scope.spend(len(found.items) // 8)
        token = self._entry.token
        seen = [item for item in found.items if item.by != token or item.step < step]
        return [self._real(item, name) if item.secrets else item.value for item in seen]

    def known(self, memory: Memory, texts: Collection[str], scope: Scope, step: int) -> set[str]:
        """The targets that it has, whatever else it has lost. Raises `ExpressionError`."""
        key, token, now_ms = self._place(memory, scope)[1], self._entry.token, self._ctx.now_ms
        draft = self._drafts.get(key)
        found: list[tuple[str, Remembered]] = []
        for index in [memory_pages.index_of(draft[1].items)] if draft else memory_pages.indexes(self._ctx, key):
            found += [(text, item) for text in texts for item in index.by_text.get(text, ())]
            for item in index.masked:
                if type(real := self._real(item, memory.name)) in memory_pages.COMPARED_TYPES:
                    found.append((comparable(real), item))
        return {
            text
            for text, item in found
            if (item.until_ms is None or item.until_ms > now_ms) and (item.by != token or item.step < step)
        }

    def add(self, memory: Memory, value: Any, scope: Scope, step: int | None) -> None:
        """`step` is None for a result, which every check may see. Raises `ExpressionError` or `MemoryFull`."""
        value = to_json(value, scope.spend)
        values = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
        if not values:
            return
        per, key = self._place(memory, scope)
        found, secrets = self._current(key), self._ctx.secrets
        scope.spend(len(values) + len(found.items))
        masked = secrets.mask(values, everything=secrets.unknown)
        new = [Remembered(value=value, secrets=None if masked is values else secrets.sealed(value)) for value in masked]
        items = self._merged(memory, found.items, new, step)
        self._check_room(key)
        self._drafts[key] = memory, Contents(items, found.gap)
        self._added.append((key, new, step))
        sealed = None if masked is values else secrets.sealed(masked)
        self._effects.append(MemoryEffect(memory=memory.name, key=per, step=step, values=masked, secrets=sealed))

    def add_recorded(self, memory: Memory, effect: MemoryEffect) -> None:
        """What audit says was added. Raises `ExpressionError` or `MemoryFull`."""
        key = _key_for(self._entry.tenant, memory, effect.key)
        found = self._current(key)
        gap = found.gap if effect.gap is None else Remembered(value=effect.gap, until_ms=self._until_ms(memory))
        new = [Remembered(value=value) for value in effect.values]
        for item in new if effect.secrets else ():
            item.secrets = _own_part(self._ctx, effect.secrets or b"", item.value)
        self._drafts[key] = memory, Contents(self._merged(memory, found.items, new, effect.step), gap)
        self._added.append((key, new, effect.step))

    def expect(self, memory: Memory, scope: Scope) -> None:
        """A result cannot be refused, so at the cap its action is. Raises `ExpressionError` or `MemoryFull`."""
        if self._room() <= 0:
            self._check_room(self._place(memory, scope)[1])

    def add_gap(self, memory: Memory, cause: str, scope: Scope) -> None:
        """A rule must not take a memory that missed something for a clean one, so reading it will fail."""
        try:
            per, key = self._place(memory, scope)
        except ExpressionError:
            return  # no rule could tell which key to read either
        gap = Remembered(value=cause, until_ms=self._until_ms(memory))
        self._drafts[key] = memory, Contents(self._current(key).items, gap)
        self._effects.append(MemoryEffect(memory=memory.name, key=per, gap=cause))

    def save(self, granted_step: int) -> None:
        ctx = self._ctx
        of_later_steps = {key for key, _, step in self._added if (step or 0) > granted_step}
        for key, (memory, contents) in self._drafts.items():
            if key in of_later_steps:
                contents.items = self._before_later_steps(key, memory, granted_step)
            if memory.per is None:
                runs.own_memory(ctx, self._entry, memory.name)
            memory_pages.save(ctx, key, contents, in_run=memory.per is None)
        ctx.record.remembered += self._effects

    def _before_later_steps(self, key: bytes, memory: Memory, granted_step: int) -> list[Remembered]:
        """A later step's new values count at once. One that is already there moves to the end only in its turn."""
        items = memory_pages.load(self._ctx, key).items
        for values, step in ((values, step) for to, values, step in self._added if to == key):
            there = {canonical(item.value) for item in items} if (step or 0) > granted_step else ()
            items = self._merged(memory, items, [new for new in values if canonical(new.value) not in there], step)
        return items

    def _real(self, item: Remembered, name: str) -> Any:
        assert item.secrets is not None
        ctx = self._ctx
        try:
            ctx.secrets.add_known(ctx.vault.unseal(item.secrets) if ctx.vault.is_live else {})
        except SealBroken:
            raise ExpressionError(f"a value of memory.{name} was encrypted under another keyring") from None
        return ctx.secrets.restore(item.value)

    def _place(self, memory: Memory, scope: Scope) -> tuple[list[Any], bytes]:
        """Its `per` values, and its key."""
        key_for = partial(_key_for, self._entry.tenant, memory)
        if memory.per is None:
            return [scope.run], key_for([scope.run])
        if self._finding_key:
            raise ExpressionError(f"the `per` of memory.{memory.name} depends on a memory")
        self._finding_key = True
        try:
            values = [to_json(expression.evaluate(scope), scope.spend) for expression in memory.per]
        finally:
            self._finding_key = False
        return self._ctx.key_values(values, key_for)

    def _current(self, key: bytes) -> Contents:
        return self._drafts[key][1] if key in self._drafts else memory_pages.load(self._ctx, key)

    def _until_ms(self, memory: Memory) -> int | None:
        return None if memory.ttl_ms is None else self._ctx.now_ms + memory.ttl_ms

    def _merged(
        self, memory: Memory, items: list[Remembered], added: Iterable[Remembered], step: int | None
    ) -> list[Remembered]:
        by = None if step is None else self._entry.token
        until_ms = self._until_ms(memory)
        merged = {canonical(item.value): item for item in items}
        for new in added:
            spelt = canonical(new.value)
            if len(spelt) > _MAX_VALUE_BYTES:
                raise MemoryFull(f"a value of memory.{memory.name} may have {_MAX_VALUE_BYTES:,} bytes")
            if (earlier := merged.pop(spelt, None)) is None:
                merged[spelt] = replace(new, until_ms=until_ms, by=by, step=step or 0)
            else:
                merged[spelt] = replace(earlier, until_ms=until_ms, by=by if earlier.by == by else None)
        most = self._ctx.policy.capacity.memory_values
        if len(merged) > max(most, len(items)):
            raise MemoryFull(f"memory.{memory.name} is at its cap of {most:,} values")
        if sum(map(len, merged)) + _ITEM_OVERHEAD_BYTES * len(merged) > _MAX_BYTES:
            raise MemoryFull(f"memory.{memory.name} is at its cap of {_MAX_BYTES:,} bytes")
        return list(merged.values())

    def _room(self) -> int:
        counts, tenant = self._ctx.state.counts, self._entry.tenant
        return self._ctx.policy.capacity.memories - counts[MEMORY, tenant] + counts[IDLE_MEMORY, tenant]

    def _check_room(self, key: bytes) -> None:
        ctx = self._ctx
        if memory_pages.exists(ctx, key):
            return
        if sum(not memory_pages.exists(ctx, drafted) for drafted in {*self._drafts, key}) > self._room():
            raise MemoryFull(f"the tenant is at its cap of {ctx.policy.capacity.memories:,} memories")


def forget(ctx: Context, command: Forget) -> str:
    memory = ctx.policy.memories.get(command.memory)
    if memory is None:
        raise Refused(f"The policy has no memory `{command.memory}`.")
    wanted = ["run"] if memory.per is None else [expression.source for expression in memory.per]
    if len(command.key) != len(wanted):
        listed = ", ".join(wanted)
        raise Refused(
            f"The key of memory.{memory.name} is [{listed}], so it takes {len(wanted)}, not {len(command.key)}."
        )
    try:
        kinds = [memory, memory.approved] if memory.approved else [memory]
        keys = [ctx.key_values(command.key, partial(_key_for, command.tenant, kind))[1] for kind in kinds]
    except ExpressionError as error:
        raise Refused(f"The key is not valid: {error}.") from None
    found = [memory_pages.load(ctx, key) for key in keys]
    if not any(found):
        raise Refused(f"Nothing is remembered in memory.{memory.name} under this key.")
    for kind, key in zip(kinds, keys, strict=True):
        memory_pages.delete(ctx, key)
        if memory.per is None:
            runs.disown_memory(ctx, command.tenant, str(command.key[0]), kind.name)
    count = sum(len(contents.items) for contents in found)
    reason = f"memory.{memory.name} is empty. It had {count:,} value{'' if count == 1 else 's'}"
    return reason + (", and was an error to read." if found[0].gap else ".")


def _own_part(ctx: Context, sealed: bytes, value: Any) -> bytes | None:
    """Of what the masks in several values stand for."""
    try:
        table = ctx.vault.unseal(sealed)
    except SealBroken:
        return sealed  # so that reading the value is an error
    own = {mask: table[mask] for mask in sorted(masks_in(value)) if mask in table}
    return ctx.vault.seal(own) if own else None


def _key_for(tenant: str, memory: Memory, per: list[Any]) -> bytes:
    """Raises `ExpressionError`."""
    if memory.per is None:
        return runs.memory_key(tenant, str(per[0]), memory.name)
    spelt = canonical(per)
    if len(spelt) > MAX_KEY_BYTES:
        raise ExpressionError(f"the `per` values of memory.{memory.name} are over {MAX_KEY_BYTES:,} bytes")
    return key_of(MEMORY, tenant, f"{memory.name}\0") + spelt
