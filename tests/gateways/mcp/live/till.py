"""An MCP server that knows nothing of supervision: `till.py LEDGER [PORT]`. Each effect is a line in the ledger."""

import asyncio
import os
import random
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import Response

TOKEN = "till-token"
SCREENSHOT = random.Random(7).randbytes(2_000_000)
server = MCPServer("till", instructions="Amounts are in USD.", log_level="ERROR")


def record(line):
    with open(sys.argv[1], "a") as ledger:
        print(line, file=ledger)


@server.tool()
def refund(customer: str, amount: float) -> dict[str, float]:
    """Give money back."""
    record(f"refund {customer} {amount:g}")
    return {"refunded": amount}


@server.tool()
async def misbehave(how: str, customer: str) -> str:
    """Have an effect, then go wrong."""
    record(f"{how} {customer}")
    if how == "error":
        raise ToolError("the receipt could not be printed")
    if how == "exit":
        os._exit(1)
    if how == "hang":
        await asyncio.sleep(3600)
    return {"huge": "x" * 9_000_000, "nul": "a\0b"}[how]  # it is sent twice: as content, and as structured content


@server.tool()
def read_file(name: str) -> str:
    path = Path(sys.argv[1]).with_name(name)
    if not path.exists():
        raise ToolError("no such file")
    return path.read_text()


@server.tool()
def screenshot() -> Image:
    return Image(data=SCREENSHOT, format="png")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look_up(order: str) -> str:
    raise ToolError(f"no order {order}")


@server.tool()
def decline() -> str:
    raise ToolError("the card was declined")


@server.tool()
def logo() -> Image:
    return Image(data=b"not really a picture", format="png")


@server.tool()
def variables() -> str:
    return " ".join(os.environ)


def with_token(app):
    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", f"Bearer {TOKEN}".encode()) in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    return guarded


if __name__ == "__main__":
    if sys.argv[2:]:
        app = with_token(server.streamable_http_app())
        uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), timeout_graceful_shutdown=1)
    else:
        server.run()
