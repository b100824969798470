"""An MCP server whose every tool call becomes a proposal. It has no way to reach the real server."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any

from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp.types import (
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    TextContent,
    Tool,
    ToolAnnotations,
)
from msgspec.structs import replace
from pydantic import ValidationError

from supervisor_stream.gateways.mcp.catalogue import RESULT_TOOL, Catalogue, action_prefix
from supervisor_stream.gateways.mcp.journal import ID_PREFIX, Journal, OpenCall
from supervisor_stream.protocol import codec, parts
from supervisor_stream.protocol.codec import Unreadable
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.limits import MAX_NAME_LENGTH
from supervisor_stream.protocol.records import Action, Reply
from supervisor_stream.protocol.text import shorten, visible
from supervisor_stream.sdk import values
from supervisor_stream.sdk.adapters.calls import unsent
from supervisor_stream.sdk.adapters.feedback import (
    as_text,
    describe,
    describe_edit,
    describe_unavailable,
    describe_unsent,
)
from supervisor_stream.sdk.adapters.serving import with_floats
from supervisor_stream.sdk.credentials import checked_name
from supervisor_stream.sdk.errors import Unavailable
from supervisor_stream.sdk.worker import Worker
from supervisor_stream.sdk.worker.proposals import as_undated
from supervisor_stream.service.http import LOOPBACK, HttpServer, listen
from supervisor_stream.service.signals import on_stop_signal

# With the worker's 20 s of patience, this stays under the minute after which many clients give up.
WAIT_S = 30.0
# The OpenAI Agents SDK's client gives up after 5 s. That is enough for its tools, but never for a review.
REVIEW_WAIT_S = 4.0
TOGETHER_S = 1.0
"""Identical calls that arrive within this on one session are a model's parallel calls: no retry is that quick."""

_RESULT_TOOL = Tool(
    name=RESULT_TOOL,
    description="Wait for an earlier call that was PENDING or UNDETERMINED, and get its result. This runs nothing.",
    input_schema={
        "type": "object",
        "properties": {"proposal": {"type": "string", "description": "The id in that call's answer."}},
        "required": ["proposal"],
    },
    annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
)

log = logging.getLogger(__name__)
_DRAIN_S = 5
_LEAST_WAIT_S = 0.25


@dataclass(frozen=True, eq=False)
class _Arrival:
    session: str | None
    """None on stdio, which has one, and in the protocol's versions that have none."""
    request: object
    fingerprint: str
    at_s: float

    def came_with(self, earlier: "_Arrival") -> bool:
        same_call = (self.session, self.fingerprint) == (earlier.session, earlier.fingerprint)
        # A client never has two requests open under one id, so that would be another client or a copy.
        return same_call and self.request != earlier.request and self.at_s - earlier.at_s < TOGETHER_S


class Gateway:
    def __init__(
        self,
        catalogue: Catalogue,
        worker: Worker,
        journal: Journal,
        *,
        run: str | None = None,
        wait_s: float | None = None,
    ) -> None:
        if wait_s is not None and not wait_s > 0:  # the worker would object to NaN only once a call had been proposed
            raise SupervisorError("--wait must be a number of seconds.")
        self.worker, self._journal = worker, journal
        self._wait_s, self._review_wait_s = wait_s or WAIT_S, wait_s or REVIEW_WAIT_S
        self._waiting: dict[_Arrival, OpenCall] = {}
        self._run = checked_name(run or f"mcp-run-{uuid.uuid4().hex}", "run", "give --run a shorter, plain name")
        self._prefix = action_prefix(catalogue.server)
        self._tools = {tool.name: _offered(tool) for tool in catalogue.checked()} | {RESULT_TOOL: _RESULT_TOOL}
        self.server: Server[Any] = Server(
            f"{catalogue.server} (supervised)",
            version=version("supervisor-stream"),
            instructions=catalogue.instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, *_: object) -> ListToolsResult:
        return ListToolsResult(tools=list(self._tools.values()))

    async def _call_tool(self, context: ServerRequestContext[Any], params: CallToolRequestParams) -> CallToolResult:
        if params.name not in self._tools:
            raise MCPError(INVALID_PARAMS, f"There is no tool named {shorten(params.name, 140)!r}.")
        if params.name == RESULT_TOOL:
            return await self._look_up((params.arguments or {}).get("proposal"))
        try:
            args = values.plain(params.arguments or {}, "args")
            action = values.checked(Action(name=self._prefix + params.name, args=args))[0]
        except Unreadable as cause:
            return _refusal(unsent(str(cause)).text)
        session = context.request.headers.get("mcp-session-id") if context.request is not None else None
        fingerprint = codec.fingerprint([self.worker.tenant, self.worker.agent, action.name, action.args])
        return await self._propose(action, _Arrival(session, context.request_id, fingerprint, time.monotonic()))

    async def _propose(self, action: Action, arrival: _Arrival) -> CallToolResult:
        beside = [entry for earlier, entry in self._waiting.items() if arrival.came_with(earlier)]
        try:
            entry = self._waiting[arrival] = self._journal.enter(
                arrival.fingerprint, self._run, self.worker._now(), beside
            )
        except SupervisorError as error:
            log.error("%s", visible(error.message))
            return _refusal("NOT RUN. The gateway cannot keep track of this call. Tell the user to look at its log.")
        try:
            # The journal keeps a call for longer than `retention`, and the processor must still know its ending.
            created_at = as_undated(datetime.fromisoformat(entry.created_at))
            reply = await self.worker.propose([action], id=entry.id, run=entry.run, created_at=created_at)
            is_slow_tool = reply.state == "approved" and not entry.repeated
            result = await self._await_ending(
                reply, arrival.at_s, self._wait_s if is_slow_tool else self._review_wait_s
            )
        except Unavailable as error:
            result = self._undetermined(error)
        except SupervisorError as error:  # with its other fields, the proposal is too large or too deep
            self._forget(entry.id)
            return _refusal(describe_unsent(error))
        finally:
            del self._waiting[arrival]
        if entry.repeated:
            return _noted(f"This repeats the call made at {entry.created_at}, and was taken as that same call.", result)
        return result

    async def _look_up(self, id: object) -> CallToolResult:
        plain = isinstance(id, str) and id.isascii() and id.isprintable() and len(id) <= MAX_NAME_LENGTH
        if not (plain and isinstance(id, str) and id.startswith(ID_PREFIX)):
            return _refusal(f"`proposal` must be the id in an earlier answer, which begins with `{ID_PREFIX}`.")
        arrived_s = time.monotonic()
        try:
            reply = await self.worker.status(id)
            if reply.state == "not_found":
                # It may also be still on its way, so the journal keeps it.
                return _answer(reply, self._prefix)
            return await self._await_ending(reply, arrived_s, self._review_wait_s)
        except Unavailable as error:
            return self._undetermined(error)

    async def _await_ending(self, reply: Reply, arrived_s: float, wait_s: float) -> CallToolResult:
        """If the client cancels, the call stays in the journal: a timeout cancels too, and a retry follows it."""
        if not reply.final:
            self._keep(reply.id, reply.expires_at or self.worker._now())
            try:
                left_s = arrived_s + wait_s - time.monotonic()
                reply = await self.worker.wait(reply.id, timeout=max(left_s, min(wait_s, _LEAST_WAIT_S)))
            except Unavailable as error:
                if error.forgotten:
                    raise
                reply = error.reply or reply
        if reply.state == "approved":
            log.warning("No outcome for %s after %g s. Is its executor running?", reply.id, wait_s)
        if reply.state == "unknown":
            self._keep(reply.id, self.worker._now())
        elif reply.final:
            self._forget(reply.id)
        return _answer(reply, self._prefix)

    def _undetermined(self, error: Unavailable) -> CallToolResult:
        log.warning("%s", visible(error.message))
        if not error.forgotten:
            self._keep(error.id, self.worker._now())
        return _refusal(describe_unavailable(error) + ("" if error.forgotten else f" {_how_to_ask(error.id)}"))

    def _keep(self, id: str, open_at: datetime) -> None:
        with _only_logged():
            self._journal.keep(id, open_at)

    def _forget(self, id: str) -> None:
        with _only_logged():
            self._journal.ended(id)


@contextmanager
def _only_logged() -> Iterator[None]:
    """The call has been proposed, so its answer must get through even if the journal fails."""
    try:
        yield
    except SupervisorError as error:
        log.error("%s", visible(error.message))


def _offered(tool: Tool) -> Tool:
    """Without what the gateway cannot honour: tasks, a server's resources, and the schema of a result.

    A client raises on a result that breaks its schema, as one that was left out would, although the call ran.
    """
    return tool.model_copy(update={"output_schema": None, "execution": None, "meta": None})


def _refusal(text: str) -> CallToolResult:
    """A tool's error reaches the model, where a protocol error might stop at the client."""
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def _noted(note: str, result: CallToolResult) -> CallToolResult:
    # Some clients show the model only the structured content when there is any, and it would miss the note.
    content = [TextContent(text=note), *result.content]
    structured = result.structured_content
    if structured is not None and not any(_spells(block, structured) for block in result.content):
        content.append(TextContent(text=as_text(structured)))
    return CallToolResult(content=content, is_error=result.is_error)


def _how_to_ask(id: str) -> str:
    return f'To learn how it ends, call {RESULT_TOOL}({{"proposal":"{id}"}}), which runs nothing.'


def _answer(reply: Reply, action_prefix: str) -> CallToolResult:
    reply = _with_tool_names(reply, action_prefix)
    if not reply.final:
        state = f"is waiting for a person's review, and will run if they approve it. {reply.reason}"
        if reply.state == "approved":
            state = "was approved, but no executor has reported on it. It may have run, or may yet run."
        elif reply.state == "checking":
            state = "is still being checked, and will run if it passes."
        return _refusal(f"PENDING. This call {state}\nDo not make it again, or another way. {_how_to_ask(reply.id)}")
    if not reply.ok:
        return _refusal(describe(reply))
    if not reply.results:
        return CallToolResult(content=[TextContent(text=describe(reply))])
    result = _result(reply.result)
    return _noted(describe_edit(reply), result) if reply.edited else result


def _spells(block: object, value: Any) -> bool:
    try:
        return isinstance(block, TextContent) and (value == {"result": block.text} or value == json.loads(block.text))
    except (ValueError, RecursionError):
        return False


def _result(value: Any) -> CallToolResult:
    if parts.is_note(value):
        text = f"The call ran and succeeded, so do not make it again. {as_text(value['omitted'])}"
        text += f" It begins:\n{as_text(value['beginning'])}" if "beginning" in value else ""
        return CallToolResult(content=[TextContent(text=text)])
    if isinstance(value, dict) and value.keys() <= {"content", "structuredContent"}:
        try:
            return CallToolResult.model_validate(with_floats(value))
        except ValidationError:
            pass
    # From an executor that is not an MCP server's, or from an operator's `resolve`.
    return CallToolResult(content=[TextContent(text="The call succeeded." if value is None else as_text(value))])


def _with_tool_names(reply: Reply, action_prefix: str) -> Reply:
    """The model knows a tool by its own name, not its action's."""

    def renamed(actions: list[Action]) -> list[Action]:
        return [replace(action, name=action.name.removeprefix(action_prefix)) for action in actions]

    suggestion = reply.suggestion and replace(reply.suggestion, actions=renamed(reply.suggestion.actions))
    return replace(reply, actions=renamed(reply.actions), suggestion=suggestion)


def serve(
    catalogue: Catalogue,
    worker: Worker,
    journal_path: str,
    *,
    run: str | None,
    wait_s: float | None,
    http_port: int | None,
) -> None:
    """On standard input and output until the client leaves, or on streamable HTTP until a stop signal."""
    with closing(Journal(journal_path)) as journal:
        gateway = Gateway(catalogue, worker, journal, run=run, wait_s=wait_s)
        asyncio.run(_serve_stdio(gateway) if http_port is None else _serve_http(gateway, http_port))


async def _serve_stdio(gateway: Gateway) -> None:
    async with _connecting(gateway.worker), stdio_server() as (reading, writing):
        await gateway.server.run(reading, writing, gateway.server.create_initialization_options())


async def _serve_http(gateway: Gateway, port: int) -> None:
    # Whoever reaches the gateway speaks as its agent, so it is never offered to the network.
    # Given a loopback host, the app refuses other Host and Origin headers, which keeps web pages out.
    # Answers are JSON, since clients limit an event in a stream to as little as 1 MiB.
    app = gateway.server.streamable_http_app(host=LOOPBACK, json_response=True, json_cancel_on_disconnect=True)
    server = HttpServer(app, drain_s=_DRAIN_S, lifespan=True)
    with listen(LOOPBACK, port, "--http-port") as listener, on_stop_signal(server.interrupt):
        async with _connecting(gateway.worker):
            log.info("The gateway is at http://%s:%d/mcp", *listener.getsockname())
            await server.serve([listener])


@asynccontextmanager
async def _connecting(worker: Worker) -> AsyncIterator[None]:
    """Clients seldom start a server a second time, so the gateway serves even while Kafka is away."""

    async def connect() -> None:
        try:
            await worker.start()
        except SupervisorError as error:
            log.warning("%s", visible(str(error), keep="\n"))

    connecting = asyncio.create_task(connect())
    try:
        yield
    finally:
        connecting.cancel()
        await worker.close()
