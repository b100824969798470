"""How full each budget's fullest key is, on one partition, without reading every key at every scrape.

Each budget has a shortlist of its fullest keys, and a scrape reads only those from the state. Commits keep the
list current. A survey of the whole state, in short slices, fills it after a restore. The survey is repeated
for as long as some keys are left off, because one of those becomes the fullest when the listed ones empty.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterable

from supervisor_stream.core.budgets import key_for
from supervisor_stream.core.entries import BUDGET, BudgetEntry
from supervisor_stream.protocol.codec import decoder
from supervisor_stream.protocol.records import Amount, BudgetEffect

SHORTLIST_KEYS = 32
SLICE_KEYS = 1_000
"""About 3 ms of work."""
MIN_PAUSE_SECONDS = 10
_PAUSE_PER_SECOND_SURVEYED = 100  # so surveys take 1% of a core

_PREFIX = f"{BUDGET}\0".encode()
_decode = decoder(BudgetEntry).decode


def _ratio(used: Amount, limit: Amount) -> float:
    return float(used) / float(limit) if limit > 0 else 1.0


def _read(value: bytes | None, now_ms: int) -> tuple[str, float]:
    if value is None:
        return "", 0.0
    entry = _decode(value)
    entry.advance(now_ms)
    return entry.budget, 0.0 if entry.limit is None else _ratio(entry.spent + entry.held, entry.limit + entry.extra)


class _Shortlist:
    def __init__(self) -> None:
        self.ratios: dict[bytes, float] = {}
        self.floor = 0.0
        """A key must be fuller than this to get on."""
        self.partial = False

    def add(self, key: bytes, ratio: float) -> None:
        self.ratios[key] = ratio
        if len(self.ratios) > 2 * SHORTLIST_KEYS:
            kept = heapq.nlargest(SHORTLIST_KEYS, self.ratios.items(), key=lambda item: item[1])
            self.ratios, self.floor, self.partial = dict(kept), kept[-1][1], True

    def refresh(self, data: dict[bytes, bytes], now_ms: int) -> float:
        """Read the listed keys again. Returns the fullest one's ratio."""
        self.ratios = {key: _read(data.get(key), now_ms)[1] for key in self.ratios if key in data}
        self.floor = min(self.floor, min(self.ratios.values(), default=0.0))
        return max(self.ratios.values(), default=0.0)


class BudgetUse:
    def __init__(self) -> None:
        self._lists: defaultdict[str, _Shortlist] = defaultdict(_Shortlist)
        self._unread: list[bytes] = []
        self._surveyed = False
        self._survey_seconds = 0.0
        self._survey_ended = 0.0

    @property
    def surveying(self) -> bool:
        return bool(self._unread)

    def note(self, tenant: str, effects: list[BudgetEffect]) -> None:
        for effect in effects:
            if effect.limit is not None:
                shortlist = self._lists[effect.budget]
                if (ratio := _ratio(effect.spent + effect.held, effect.limit)) > shortlist.floor:
                    shortlist.add(key_for(tenant, effect.budget, effect.key), ratio)

    def ratios(self, data: dict[bytes, bytes], budgets: Iterable[str], now_ms: int) -> dict[str, float]:
        """Empty until the first survey has ended, since no number is better than one that is too low."""
        wanted = list(budgets)
        for gone in self._lists.keys() - wanted:
            del self._lists[gone]
        if wanted and not self.surveying and self._survey_due():
            self._unread, self._survey_seconds = list(data), 0.0
            for shortlist in self._lists.values():
                shortlist.refresh(data, now_ms)  # or keys that have emptied would keep fuller ones out
                shortlist.floor, shortlist.partial = 0.0, False
        if self.surveying:
            self.survey(data, now_ms)
        return {budget: self._lists[budget].refresh(data, now_ms) for budget in wanted} if self._surveyed else {}

    def survey(self, data: dict[bytes, bytes], now_ms: int) -> None:
        """Read one slice."""
        started, unread, decoded = time.perf_counter(), self._unread, 0
        for _ in range(min(len(unread), 20 * SLICE_KEYS)):  # other kinds of key are only skipped
            if (key := unread.pop()).startswith(_PREFIX):
                budget, ratio = _read(data.get(key), now_ms)
                if ratio and ratio > (shortlist := self._lists[budget]).floor:
                    shortlist.add(key, ratio)
                if (decoded := decoded + 1) == SLICE_KEYS:
                    break
        self._survey_seconds += time.perf_counter() - started
        if not unread:
            self._surveyed, self._survey_ended = True, time.monotonic()

    def _survey_due(self) -> bool:
        pause_seconds = max(MIN_PAUSE_SECONDS, _PAUSE_PER_SECOND_SURVEYED * self._survey_seconds)
        rested = time.monotonic() - self._survey_ended >= pause_seconds
        return not self._surveyed or (rested and any(shortlist.partial for shortlist in self._lists.values()))
