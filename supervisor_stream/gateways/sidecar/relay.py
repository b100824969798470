"""A worker that takes the sidecar's requests."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from supervisor_stream.gateways.sidecar.requests import Call, Cancel, Propose, Proposing, Request, Wait
from supervisor_stream.protocol.records import Reply
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker import Worker
from supervisor_stream.sdk.worker.proposals import Options


class Relay(Worker):
    stopped = False

    async def stop(self) -> None:
        """Unlike after `close`, a later request does not connect again."""
        self.stopped = True
        await self.close()

    async def answer(self, request: Request) -> dict[str, Any]:
        """The reply, with what a caller needs to go on. Raises `Unavailable`, or `SupervisorError` if it is unsent."""
        if isinstance(request, Call | Propose):
            reply, created_at = await self._relay_proposal(request)
        else:
            reply, created_at = await self._relay_query(request)
        fields = msgspec.structs.asdict(reply)
        del fields["request"]
        return fields | {"ok": reply.ok, "final": reply.final, "created_at": created_at}

    async def _relay_proposal(self, request: Call | Propose) -> tuple[Reply, datetime | None]:
        actions = request.actions if isinstance(request, Propose) else [(request.action, request.args)]
        watch, draft = self._draft(actions, _options(request))
        self._refuse_if_stopped(request.id, draft.proposal.created_at)
        reply = await self._propose(watch, draft, request.timeout, to_end=isinstance(request, Call))
        return reply, draft.proposal.created_at

    async def _relay_query(self, request: Request) -> tuple[Reply, datetime | None]:
        created_at = self._first_times.of(request.id, request.created_at)
        self._refuse_if_stopped(request.id, created_at)
        op: Literal["status", "cancel"] = "cancel" if isinstance(request, Cancel) else "status"
        reply = await self._query(op, request.id, created_at, request.timeout, to_end=isinstance(request, Wait))
        return reply, created_at

    def _refuse_if_stopped(self, id: str, created_at: datetime | None) -> None:
        if self.stopped:
            raise Unavailable(
                f"The proposal {id!r} is undetermined: the sidecar is stopping.", id=id, created_at=created_at
            )


def _options(request: Proposing) -> Options:
    return Options(
        id=request.id,
        run=request.run,
        branch=request.branch,
        intent=request.intent,
        context=request.context,
        created_at=request.created_at,
        timeout=request.timeout,
    )
