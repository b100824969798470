"""What one endpoint has yet to be told, and telling it."""

import asyncio
import logging
import random
from collections.abc import Collection, Mapping
from typing import NamedTuple, NoReturn

import httpx

from supervisor_stream.console.backend import Console
from supervisor_stream.console.notifications import messages
from supervisor_stream.console.notifications.endpoints import Endpoint
from supervisor_stream.console.state import StateView
from supervisor_stream.core.entries import ProposalEntry

log = logging.getLogger(__name__)

FIRST_WAIT_S = 1.0
_LONGEST_WAIT_S = 60
_LONGEST_RETRY_AFTER_S = 600
_TIMEOUT_S = 15

Subject = tuple[bytes, int, str | int]
"""One use of a proposal's id, and its escalation's digest or its unknown step. Each is told of once."""


class Waiting(NamedTuple):
    entry: ProposalEntry
    partition: int
    offset: int
    """Of the entry's latest changelog record."""


class _Failure(NamedTuple):
    cause: str
    retry_after_s: int = 0


def waiting_in(state: StateView) -> dict[Subject, Waiting]:
    return {
        (key, e.received_ms, e.escalation.digest if e.escalation else e.step): Waiting(e, *state.written_at[key])
        for entries in (state.escalations, state.unknown)
        for key, e in entries.items()
    }


class Outbox:
    """It holds only what still waits for people, so the policy's `capacity` bounds it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._pending: dict[Subject, Waiting] = {}
        self._settled: set[Subject] = set()
        """Delivered, or not for this endpoint."""
        self._has_work = asyncio.Event()

    def resume(self, waiting: Mapping[Subject, Waiting], cursors: Mapping[int, int]) -> None:
        self._settled |= {subject for subject, one in waiting.items() if one.offset < cursors.get(one.partition, 0)}

    def update(self, waiting: Mapping[Subject, Waiting], partitions: Collection[int]) -> None:
        self._settled &= waiting.keys()
        due = {s: one for s, one in waiting.items() if s not in self._settled and one.partition in partitions}
        self._settled |= {subject for subject, one in due.items() if not self.endpoint.wants(one.entry)}
        # Those already in line keep their places.
        in_line = (subject for subject in (*self._pending, *due) if subject in due and subject not in self._settled)
        self._pending = {subject: due[subject] for subject in in_line}
        self._has_work.set()

    def pause(self) -> None:
        self._pending = {}

    def cursors(self, read_to: Mapping[int, int]) -> dict[int, int]:
        """For each partition, an offset that no undelivered entry's latest record is before."""
        cursors = dict(read_to)
        for one in self._pending.values():
            cursors[one.partition] = min(cursors[one.partition], one.offset)
        return cursors

    async def deliver(self, console: Console, http: httpx.AsyncClient) -> NoReturn:
        wait_s, name = 0.0, self.endpoint.name
        while True:
            while not self._pending:
                self._has_work.clear()
                await self._has_work.wait()
            subject, one = next(iter(self._pending.items()))
            failure = await self._post(console, http, one.entry)
            still_due = self._pending.pop(subject, None)
            if failure is None:
                self._settled.add(subject)
                if wait_s:
                    log.info("The endpoint %s takes notifications again.", name)
                wait_s = 0
                continue
            if still_due:
                # To the back of the line, so that one that is always refused holds up no other.
                self._pending[subject] = still_due
            wait_s = min(2 * wait_s or FIRST_WAIT_S, _LONGEST_WAIT_S)
            pause_s = max(wait_s * random.uniform(1, 1.2), failure.retry_after_s)
            log.warning(
                "The endpoint %s %s. Waiting to be sent: %d. Next try in %.0f s.",
                *(name, failure.cause, len(self._pending), pause_s),
            )
            await asyncio.sleep(pause_s)

    async def _post(self, console: Console, http: httpx.AsyncClient, entry: ProposalEntry) -> _Failure | None:
        secret = self.endpoint.secret
        try:
            body, headers = messages.webhook(console, entry, secret) if secret else messages.slack(console, entry)
            # Streamed and never read, since the answer's body could be of any size.
            async with (
                asyncio.timeout(_TIMEOUT_S),
                http.stream("POST", self.endpoint.url, content=body, headers=headers) as response,
            ):
                if response.is_success:
                    return None
                asked = response.headers.get("retry-after", "")
        except TimeoutError:
            return _Failure(f"did not answer in {_TIMEOUT_S} s")
        except Exception as error:
            # Only its kind: its text may hold the address.
            return _Failure(f"was not reached ({type(error).__name__})")
        asked_s = int(asked) if asked.isdecimal() and len(asked) < 10 else 0
        return _Failure(f"answered {response.status_code}", min(asked_s, _LONGEST_RETRY_AFTER_S))
