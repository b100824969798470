"""What one endpoint has yet to be told, and telling it."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import httpx

from supervisor_stream.console.backend import Console
from supervisor_stream.console.notifications import messages
from supervisor_stream.console.notifications.endpoints import Endpoint
from supervisor_stream.console.notifications.notices import AnyNotice, Subject

log = logging.getLogger(__name__)

FIRST_WAIT_S = 1.0
SLACK_PACE_S = 1.0
"""Slack allows a channel one message a second."""
_SUMMED_UP_FROM = 3
_LONGEST_WAIT_S = 60
_LONGEST_RETRY_AFTER_S = 600
_TIMEOUT_S = 15
_GONE = 410


class Cursor(NamedTuple):
    """How far one endpoint has got on one partition. No notice that it still lacks is before these."""

    offset: int = 0
    due_ms: int = 0

    def is_past(self, notice: AnyNotice) -> bool:
        return notice.offset < self.offset if notice.due_ms is None else notice.due_ms < self.due_ms


class _Failure(NamedTuple):
    cause: str
    status: int = 0
    retry_after_s: int = 0


def outboxes_of(endpoints: Collection[Endpoint]) -> list["Outbox"]:
    channels: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    return [Outbox(endpoint, asyncio.Lock() if endpoint.secrets else channels[endpoint.url]) for endpoint in endpoints]


class Outbox:
    """It holds only what still waits for people, so the policy's `capacity` bounds it."""

    def __init__(self, endpoint: Endpoint, turn: asyncio.Lock) -> None:
        """Endpoints for one Slack channel share their `turn`."""
        self.endpoint, self._turn = endpoint, turn
        self._pending: dict[Subject, AnyNotice] = {}
        self._settled: set[Subject] = set()
        """Delivered, or not for this endpoint."""
        self._latest_due_ms: dict[int, int] = {}
        self._partitions = 0
        self._has_work = asyncio.Event()

    def resume(self, notices: Mapping[Subject, AnyNotice], cursors: Mapping[int, Cursor]) -> None:
        self._settled |= {s for s, one in notices.items() if cursors.get(one.partition, Cursor()).is_past(one)}

    def update(self, notices: Mapping[Subject, AnyNotice], partitions: Collection[int]) -> None:
        self._settled &= notices.keys()
        due = {s: one for s, one in notices.items() if s not in self._settled and one.partition in partitions}
        self._settled |= {subject for subject, one in due.items() if not self.endpoint.wants(one)}
        # Those already in line keep their places, and a reminder takes that of the one before it.
        places = {subject[:-1]: place for place, subject in enumerate(self._pending)}
        in_line = sorted(
            (s for s in due if s not in self._settled), key=lambda s: places.get(s[:-1], len(self._pending))
        )
        self._pending = {subject: due[subject] for subject in in_line}
        self._partitions, self._latest_due_ms = len(partitions), {}
        for one in notices.values():
            if one.due_ms is not None:
                self._latest_due_ms[one.partition] = max(one.due_ms, self._latest_due_ms.get(one.partition, 0))
        self._has_work.set()

    def pause(self) -> None:
        self._pending = {}

    def cursors(self, read_to: Mapping[int, int]) -> dict[int, Cursor]:
        offsets = dict(read_to)
        # Just past the latest notice, and not the present, so that there is nothing to commit while none falls due.
        times_ms = {partition: self._latest_due_ms.get(partition, -1) + 1 for partition in read_to}
        for one in self._pending.values():
            if one.due_ms is None:
                offsets[one.partition] = min(offsets[one.partition], one.offset)
            else:
                times_ms[one.partition] = min(times_ms[one.partition], one.due_ms)
        return {partition: Cursor(offsets[partition], times_ms[partition]) for partition in read_to}

    async def deliver(self, console: Console, http: httpx.AsyncClient) -> None:
        """Returns if the endpoint says that it is gone. What it lacks stays in line, for after a restart."""
        wait_s, name = 0.0, self.endpoint.name
        while True:
            while not self._pending:
                self._has_work.clear()
                await self._has_work.wait()
            async with self._turn:
                failure = await self._send_next(console, http)
                if not self.endpoint.secrets:
                    # Each replica takes its share of the channel's pace.
                    await asyncio.sleep(SLACK_PACE_S * console.state.partitions / (self._partitions or 1))
            if failure is None:
                if wait_s:
                    log.info("The endpoint %s takes notifications again.", name)
                wait_s = 0
                continue
            if failure.status == _GONE:
                console.disabled_endpoints.add(name)
                log.error(
                    "The endpoint %s answered 410 Gone, so it is disabled. Correct or remove it, then restart the "
                    "console, which sends it whatever still waits.",
                    name,
                )
                return
            wait_s = min(2 * wait_s or FIRST_WAIT_S, _LONGEST_WAIT_S)
            pause_s = max(wait_s * random.uniform(1, 1.2), failure.retry_after_s)
            log.warning(
                "The endpoint %s %s. Waiting to be sent: %d. Next try in %.0f s.",
                *(name, failure.cause, len(self._pending), pause_s),
            )
            await asyncio.sleep(pause_s)

    async def _send_next(self, console: Console, http: httpx.AsyncClient) -> _Failure | None:
        if not self._pending:
            return None
        subjects = [first := next(iter(self._pending))]
        if not self.endpoint.secrets:
            alike = [subject for subject, one in self._pending.items() if type(one) is type(self._pending[first])]
            subjects = alike if len(alike) >= _SUMMED_UP_FROM else subjects
        failure = await self._post(console, http, [self._pending[subject] for subject in subjects])
        for subject in subjects:
            still_due = self._pending.pop(subject, None)
            if failure is None:
                self._settled.add(subject)
            elif still_due:
                # To the back of the line, so that one that is always refused holds up no other.
                self._pending[subject] = still_due
        return failure

    async def _post(self, console: Console, http: httpx.AsyncClient, notices: list[AnyNotice]) -> _Failure | None:
        try:
            if secrets := self.endpoint.secrets:
                body, headers = messages.webhook(console, notices[0], secrets)
            else:
                body, headers = messages.slack(console, notices)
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
        return _Failure(f"answered {response.status_code}", response.status_code, min(asked_s, _LONGEST_RETRY_AFTER_S))
