"""The policies that a history records, and which of them the candidate replaces."""

from contextlib import aclosing
from datetime import datetime
from functools import lru_cache
from typing import Any

from supervisor_stream.core import reloads
from supervisor_stream.policy import parse_policy
from supervisor_stream.policy.model import Policy
from supervisor_stream.protocol.audit import PolicyText, input_of
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.log import Log, decode


class RecordedPolicies:
    def __init__(self, candidate: Policy, *, whole_history: bool) -> None:
        self.candidate = candidate
        self._whole_history = whole_history
        self._texts: dict[str, str] = {}
        self._latest: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A compiled policy cannot be pickled, so its text goes to another process."""
        return self.__dict__ | {"candidate": self.candidate.text}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"candidate": self.recorded(state["candidate"])}

    @staticmethod
    @lru_cache(maxsize=64)
    def recorded(text: str) -> Policy:
        return parse_policy(text, "a policy in the history")

    async def collect(self, log: Log, partitions: list[int] | None, until: datetime | None) -> None:
        latest_at = None
        async with aclosing(log.read(partitions, containing=b'"kind":"policy"')) as lists:
            async for found in lists:
                for record in (decode(stored.value) for stored in found):
                    if record is None or record.kind != "policy" or (until and record.at >= until):
                        continue
                    if not isinstance(given := input_of(record), PolicyText):
                        continue
                    self._texts[record.policy] = given.text
                    if latest_at is None or record.at >= latest_at:
                        latest_at, self._latest = record.at, record.policy

    @property
    def replaced(self) -> str | None:
        """None means all."""
        return None if self._whole_history else self._latest

    def is_replaced(self, hash: str) -> bool:
        return self.replaced in (None, hash)

    def find(self, hash: str) -> Policy | None:
        if hash in self._texts:
            return self.recorded(self._texts[hash])
        return self.candidate if hash == self.candidate.hash else None

    def in_trial(self, text: str) -> Policy:
        return self.candidate if self.replaced is None or text == self._texts[self.replaced] else self.recorded(text)

    def first_in_trial(self, hash: str) -> Policy:
        return self.candidate if self.is_replaced(hash) else self.find(hash) or self.candidate

    def reload_refusal(self) -> str | None:
        """Why a processor that runs the latest policy would not take the candidate."""
        try:
            latest = self.find(self._latest or "")
        except SupervisorError:
            return None
        try:
            reloads.next_entry(reloads.next_entry(None, latest, 0) if latest else None, self.candidate, 0)
        except SupervisorError as error:
            return error.message
        return None
