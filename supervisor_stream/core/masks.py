"""Masks: what stands for a secret, such as `[api_key:HASH]`, in every copy that is stored or shown.

A proposal's entry holds only masked text, and beside it, encrypted, what each mask stands for. The secrets come back
in three places: the scope that rules read, the grant, and the reply.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice, repeat
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

from supervisor_stream.core.entries import ProposalEntry
from supervisor_stream.core.vault import SealBroken, Vault, is_stand_in
from supervisor_stream.policy.functions.pii import find_keys, may_hold_key
from supervisor_stream.protocol.codec import decoder, encode
from supervisor_stream.protocol.records import OPEN_STATES

T = TypeVar("T")
Span = tuple[int, int, str]

_KEY, _SENSITIVE = "api_key", "sensitive"
_MASK = re.compile(rb"\[(?:api_key|sensitive):[0-9a-f]{32}\]")
_QUOTED_OR_NOT = re.compile(rb'(?<!\\)"(%b)"|%b' % (_MASK.pattern, _MASK.pattern))
_LONG = 8
"""A shorter secret is in other words and numbers by chance, so it is masked only where it stands alone."""
_LEAST_BEGINNING = 6
_MAX_SEARCH = 1_000_000_000
"""Of secrets times characters."""
_MAX_PLACES = 200_000
"""That are looked at more closely. Past either limit, everything is masked."""
_read = decoder(Any).decode


def masks_in(value: Any) -> set[str]:
    return {mask.decode() for mask in _MASK.findall(encode(value))}


def may_hold_secret(compact: bytes) -> bool:
    """False only if `Secrets.search` would find neither a key nor a mask in any line of this JSON."""
    return b"[api_key:" in compact or b"[sensitive:" in compact or may_hold_key(compact)


class Secrets:
    """Those that the input in hand has met: in itself, in its proposal, and in memories."""

    __slots__ = ("_kinds", "_real", "any", "broken", "saw_masks", "tenant", "unknown", "vault")

    def __init__(self, vault: Vault) -> None:
        self.vault, self.tenant = vault, ""
        self.clear()

    def clear(self) -> None:
        self.any = False
        """Until this is set there is nothing to mask, restore or look for."""
        self.broken: SealBroken | None = None
        self.unknown = False
        """The proposal has sensitive values that are no longer known, so any text of a result may be one."""
        self.saw_masks = False
        """In a rerun: an expression has read a remembered value whose secrets are not known."""
        self._kinds: dict[str, str] = {}
        self._real: dict[str, Any] = {}

    def search(self, compact: bytes, *, may_quote_masks: bool = False) -> None:
        """Find the keys in an input's JSON. Text that spells a mask is masked too, so that it stays that text."""
        if b"[api_key:" in compact or b"[sensitive:" in compact:
            self.any = True
            for spelt in _MASK.findall(compact) if self.vault.is_live and not may_quote_masks else ():
                self._add(spelt.decode(), _SENSITIVE)
            compact = _MASK.sub(b"[]", compact)
        if may_hold_key(compact) and self.vault.is_live:
            for key in find_keys(_read(compact)):
                self._add(key, _KEY)

    def add_sensitive(self, value: Any) -> None:
        if not self.vault.is_live:
            return
        for text in _texts(value, keys=False):
            for spelt in (text, json.dumps(text)[1:-1], repr(text)[1:-1], quote(text, safe=""), quote_plus(text)):
                self._add(spelt, _SENSITIVE)

    def add_known(self, table: dict[str, Any]) -> None:
        """What masks stand for."""
        if self.vault.is_live:
            self._real |= table
            for mask, real in table.items():
                self._add(str(real), mask[1:].partition(":")[0])
        else:
            self.saw_masks = True

    def take_up(self, entry: ProposalEntry) -> None:
        self.tenant = entry.tenant
        if not self.vault.is_live:
            return
        self.any = True
        try:
            self.add_known(self.vault.unseal(entry.secrets) if entry.secrets else {})
            values = (
                [value for step in self.vault.unseal(entry.sealed) for value in step.values()] if entry.sealed else []
            )
        except SealBroken as error:
            self.broken, values = error, []
        self.add_sensitive(values)
        self.unknown = bool(entry.hidden) and (not values or any(map(is_stand_in, values)))

    def store(self, entry: ProposalEntry) -> None:
        if self._real and not (self.broken and entry.state in OPEN_STATES):
            entry.secrets = self.sealed(entry)

    def sealed(self, masked: Any) -> bytes | None:
        """What the masks in a value stand for."""
        table = {mask: self._real[mask] for mask in sorted(masks_in(masked)) if mask in self._real}
        return self.vault.seal(table) if table else None

    def mask(self, value: T, *, keys_only: bool = False, everything: bool = False) -> T:
        """A JSON value with its secrets masked. With none, it is the same object."""
        if not self._kinds and not everything:
            return value
        kinds = {text: kind for text, kind in self._kinds.items() if kind == _KEY} if keys_only else self._kinds
        texts = list(_texts(value))
        joined = "\0".join(texts)
        if everything or (spans := _spans(joined, kinds)) is None:
            masked = [text and self.mask_of(text) for text in texts]
        else:
            masked = "".join(self._pieces(joined, spans)).split("\0")
        if masked == texts or not texts:
            return value
        pairs = zip(texts, masked, strict=True)

        def replaced(leaf: Any) -> Any:
            before, after = next(pairs)
            return leaf if before == after else after if isinstance(leaf, str) else self.mask_of(leaf)

        return cast(T, _mapped(value, replaced))

    def as_key(self, values: list[Any]) -> list[Any]:
        """The one spelling of a budget's or a memory's `per` values that hold a secret."""
        return [f"[{_SENSITIVE}:{self.vault.hash(self.tenant, value)}]" for value in values]

    def mask_of(self, secret: Any, kind: str = _SENSITIVE) -> str:
        mask = f"[{kind}:{self.vault.hash(self.tenant, secret)}]"
        self._real[mask] = secret
        return mask

    def restore(self, value: T, only: set[str] | None = None) -> T:
        if not self._real:
            return value
        masked = encode(value)
        return value if (real := self.restore_json(masked, only)) == masked else cast(T, _read(real))

    def restore_json(self, masked: bytes, only: set[str] | None = None) -> bytes:
        def real(found: re.Match[bytes]) -> bytes:
            mask = (found[1] or found[0]).decode()
            if mask not in self._real or (only is not None and mask not in only):
                return found[0]
            # A mask that is a whole string may stand for a number.
            return encode(self._real[mask]) if found[1] else encode(str(self._real[mask]))[1:-1]

        return _QUOTED_OR_NOT.sub(real, masked) if self._real else masked

    def _add(self, text: str, kind: str) -> None:
        if text.strip() and self._kinds.get(text) != _KEY:
            self._kinds[text], self.any = kind, True

    def _pieces(self, text: str, spans: list[Span]) -> Iterator[str]:
        merged: list[Span] = []
        for start, end, kind in spans:
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
            else:
                merged.append((start, end, kind))
        position, masks = 0, dict[str, str]()
        for start, end, kind in merged:
            if (secret := text[start:end]) not in masks:
                masks[secret] = self.mask_of(secret, kind)
            yield text[position:start] + masks[secret]
            position = end
        yield text[position:]


def _spans(text: str, kinds: dict[str, str]) -> list[Span] | None:
    """In order. None if finding them would take too long."""
    if len(kinds) * len(text) > _MAX_SEARCH:
        return None
    places = list(islice(_places(text, kinds), _MAX_PLACES + 1))
    return None if len(places) > _MAX_PLACES else sorted(filter(None, places))


def _places(text: str, kinds: dict[str, str]) -> Iterator[Span | None]:
    """None for each that turns out to hold no secret."""
    cuts = text.replace("...", "…..")
    is_cut = "…" in cuts
    for secret, kind in kinds.items():
        start = text.find(secret)
        while start >= 0:
            end = start + len(secret)
            alone = len(secret) >= _LONG or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
            yield (start, end, kind) if alone else None
            start = text.find(secret, end)
        # A text that was shortened may end in a secret's beginning.
        start = text.find(beginning := secret[:_LEAST_BEGINNING]) if is_cut and len(secret) > _LEAST_BEGINNING else -1
        while start >= 0:
            cut = start + _LEAST_BEGINNING - 1
            while (cut := cuts.find("…", cut + 1, start + len(secret))) >= 0 and secret.startswith(text[start:cut]):
                yield start, cut, kind
            yield from repeat(None, 1 + len(secret) // 1_000)
            start = text.find(beginning, start + 1)


def _texts(value: Any, *, keys: bool = True) -> Iterator[str]:
    """Each string and number, in the order in which `_mapped` meets them."""
    if isinstance(value, dict):
        for key, item in value.items():
            if keys:
                yield from _texts(key)
            yield from _texts(item, keys=keys)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys=keys)
    elif type(value) in (str, int, Decimal):
        yield str(value).replace("\0", "\ufffd")


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if type(value) in (str, int, Decimal) else value
