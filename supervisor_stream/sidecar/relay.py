"""A worker that takes the sidecar's requests."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Any

import msgspec

from supervisor_stream.protocol.records import Reply
from supervisor_stream.protocol.times import from_ms
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker import Options, Worker
from supervisor_stream.sidecar.requests import Call, Cancel, Propose, Proposing, Request, Status


class Relay(Worker):
    stopped = False

    async def stop(self) -> None:
        """Unlike after `close`, a later request does not connect again."""
        self.stopped = True
        await self.close()

    async def answer(self, request: Request) -> dict[str, Any]:
        """The reply, with what a caller needs to go on. Raises `Unavailable`, or `SupervisorError` if it is unsent."""
        created_at = self._created_at(request.id, request.created_at)
        if created_at is None and isinstance(request, Proposing):
            created_at = from_ms(self._transport.now_ms())
        if self.stopped:
            raise Unavailable(
                f"The proposal {request.id!r} is undetermined: the sidecar is stopping.",
                id=request.id,
                created_at=created_at,
            )
        try:
            reply = await self._ask(request, created_at)
        except Unavailable as undetermined:
            undetermined.created_at = created_at
            raise
        fields = msgspec.structs.asdict(reply)
        del fields["request"]
        return fields | {"ok": reply.ok, "final": reply.final, "created_at": created_at}

    def _ask(self, request: Request, created_at: datetime | None) -> Awaitable[Reply]:
        if isinstance(request, Call):
            return self.call(request.action, request.args, **_options(request, created_at))
        if isinstance(request, Propose):
            return self.propose(request.actions, **_options(request, created_at))
        if isinstance(request, Status):
            return self.status(request.id, timeout=request.timeout)
        if isinstance(request, Cancel):
            return self.cancel(request.id, timeout=request.timeout)
        return self.wait(request.id, timeout=request.timeout)


def _options(request: Proposing, created_at: datetime | None) -> Options:
    return Options(
        id=request.id,
        run=request.run,
        branch=request.branch,
        intent=request.intent,
        context=request.context,
        created_at=created_at,
        timeout=request.timeout,
    )
