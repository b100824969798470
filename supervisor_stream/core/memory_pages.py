"""How a memory is stored: its latest values in its own entry, and earlier ones in pages.

So adding a value writes one small entry, however many the memory has, and a memory can outgrow a Kafka record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache

from supervisor_stream.core.context import Context
from supervisor_stream.core.entries import (
    IDLE_MEMORY,
    MASKED_FORMAT,
    MEMORY,
    PAGE,
    STATE_FORMAT,
    MemoryEntry,
    PageEntry,
    Remembered,
    forget_at,
    kind_and_tenant,
)
from supervisor_stream.policy.functions.mentions import comparable
from supervisor_stream.protocol.codec import decoder, encode

COMPARED_TYPES = (str, int, Decimal)
_read_entry = decoder(MemoryEntry).decode
_PAGE_BYTES = 16 * 1024
_IN_PAGES = Remembered(value="its earlier values are in pages, which were not read")
"""The gap of an entry that has pages, so that no reader takes the entry alone for the whole memory."""


@dataclass(slots=True)
class Contents:
    items: list[Remembered] = field(default_factory=list)
    gap: Remembered | None = None

    def __bool__(self) -> bool:
        return bool(self.items) or self.gap is not None


@dataclass(frozen=True, slots=True)
class Index:
    """Some of a memory's values, by the text by which targets are equal."""

    by_text: dict[str, list[Remembered]]
    masked: list[Remembered]
    pages: Sequence[int] = ()


def index_of(items: list[Remembered], pages: Sequence[int] = ()) -> Index:
    index = Index({}, [item for item in items if item.secrets], pages)
    for item in items:
        if type(item.value) in COMPARED_TYPES and not item.secrets:
            index.by_text.setdefault(comparable(item.value), []).append(item)
    return index


def indexes(ctx: Context, key: bytes) -> list[Index]:
    """Of the entry and each page, with what has run out. So a look costs no more in a full memory."""
    entry = _index_at(ctx, key, MemoryEntry)
    pages = (_index_at(ctx, page_key(key, number), PageEntry) for number in entry.pages) if entry else ()
    return [index for index in (entry, *pages) if index is not None]


def _index_at(ctx: Context, key: bytes, kind: type[MemoryEntry] | type[PageEntry]) -> Index | None:
    stored = ctx.state.data.get(key)
    if stored is not None and len(stored) <= 2 * _PAGE_BYTES and not ctx.state.is_changed(key):
        return _stored_index(stored)
    entry: MemoryEntry | PageEntry | None = ctx.state.get(key, kind)
    return None if entry is None else index_of(entry.items, entry.pages if isinstance(entry, MemoryEntry) else ())


@lru_cache(maxsize=1_024)  # about 90 MB, if all are full pages
def _stored_index(value: bytes) -> Index:
    entry = _read_entry(value)  # a page reads as an entry with no pages
    return index_of(entry.items, entry.pages)


def exists(ctx: Context, key: bytes) -> bool:
    return ctx.state.get(key, MemoryEntry) is not None


def load(ctx: Context, key: bytes) -> Contents:
    """Without what has run out."""
    entry = ctx.state.get(key, MemoryEntry)
    if entry is None:
        return Contents()
    items, gap = [], None if entry.pages and entry.gap == _IN_PAGES else entry.gap
    for number in entry.pages:
        if (page := ctx.state.get(page_key(key, number), PageEntry)) is None:
            gap = Remembered(value="some of its values were lost")
        else:
            items += page.items
    now_ms = ctx.now_ms
    items = [item for item in items + entry.items if item.until_ms is None or item.until_ms > now_ms]
    return Contents(items, gap if gap is not None and (gap.until_ms is None or gap.until_ms > now_ms) else None)


def save(ctx: Context, key: bytes, contents: Contents, *, in_run: bool, outlived: bool = False) -> None:
    """`contents` is what `load` gave, less some items, and with others at its end. A run keeps its memories' time."""
    state, tenant = ctx.state, kind_and_tenant(key)[1]
    earlier = state.get(key, MemoryEntry)
    if earlier is None:
        state.count(MEMORY, tenant, 1)
    pages, paged = _thin_pages(ctx, key, earlier.pages, contents.items) if earlier and earlier.pages else ([], 0)
    *full, latest = _split(contents.items[paged:])
    for items in full:
        pages.append(pages[-1] + 1 if pages else 0)
        state.add(page_key(key, pages[-1]), PageEntry(v=STATE_FORMAT, items=items), PAGE, tenant)
    entry = MemoryEntry(v=STATE_FORMAT, items=latest, pages=pages, gap=contents.gap or (_IN_PAGES if pages else None))
    if any(item.secrets for item in contents.items) or b'"[sensitive:' in key:
        entry.v = MASKED_FORMAT
    entry.state = IDLE_MEMORY if outlived else None
    if change := outlived - (earlier is not None and earlier.state == IDLE_MEMORY):
        state.count(IDLE_MEMORY, tenant, change)
    if not in_run:
        ends_ms = [item.until_ms for item in (*contents.items, contents.gap) if item is not None]
        entry.due_ms = None if None in ends_ms else forget_at(max(end or 0 for end in ends_ms))
    state.put(key, entry)


def delete(ctx: Context, key: bytes) -> None:
    if (entry := ctx.state.get(key, MemoryEntry)) is not None:
        _thin_pages(ctx, key, entry.pages, [])
        if entry.state == IDLE_MEMORY:
            ctx.state.count(IDLE_MEMORY, kind_and_tenant(key)[1], -1)
        ctx.state.delete(key)


def outlive_run(ctx: Context, key: bytes) -> None:
    """Keep only what has a `ttl`, on a timer of its own. From then on it counts against `capacity.bytes` alone."""
    contents = load(ctx, key)
    gap = contents.gap if contents.gap is not None and contents.gap.until_ms else None
    if lasting := Contents([item for item in contents.items if item.until_ms], gap):
        save(ctx, key, lasting, in_run=False, outlived=True)
    else:
        delete(ctx, key)


def page_key(key: bytes, number: int) -> bytes:
    return b"%s%s\0%d" % (PAGE.encode(), key.removeprefix(MEMORY.encode()), number)


def _thin_pages(ctx: Context, key: bytes, numbers: list[int], items: list[Remembered]) -> tuple[list[int], int]:
    """Take out of the pages what is not among `items`. Returns the pages that are left, and their count of items."""
    kept, left, count = set(map(id, items)), [], 0
    for number in numbers:
        page = ctx.state.get(place := page_key(key, number), PageEntry)
        if page is None:
            continue
        staying = [item for item in page.items if id(item) in kept]
        if not staying:
            ctx.state.delete(place)
            continue
        if len(staying) < len(page.items):
            ctx.state.put(place, PageEntry(v=STATE_FORMAT, items=staying))
        left.append(number)
        count += len(staying)
    return left, count


def _split(items: list[Remembered]) -> list[list[Remembered]]:
    """Full pages, and last the items that do not fill one."""
    if len(encode(items)) < _PAGE_BYTES:
        return [items]
    parts: list[list[Remembered]] = [[]]
    size_bytes = 0
    for item in items:
        parts[-1].append(item)
        if (size_bytes := size_bytes + len(encode(item))) >= _PAGE_BYTES:
            parts.append([])
            size_bytes = 0
    return parts
