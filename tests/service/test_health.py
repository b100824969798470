import asyncio

import pytest

from supervisor_stream import SupervisorError
from supervisor_stream.service import health


@pytest.fixture
async def port():
    server = await health.serve("127.0.0.1", 0, {"/readyz": lambda: (503, "text/plain", b"no"), "/bug": lambda: 1 / 0})
    yield server.sockets[0].getsockname()[1]
    server.close()


@pytest.mark.parametrize(
    ("line", "status", "ending"),
    [
        (b"GET /readyz?verbose HTTP/1.1", 503, b"\r\n\r\nno"),
        (b"HEAD /readyz HTTP/1.0", 503, b"\r\n\r\n"),
        (b"GET /other HTTP/1.1", 404, b"Not Found\n"),
        (b"POST /readyz HTTP/1.1", 405, b"Allowed\n"),
        (b"GET /bug HTTP/1.1", 500, b"Error\n"),
        (b"\xff\xfe", 400, b"Bad Request\n"),
        pytest.param(b"GET /" + b"x" * 20_000, 431, b"Too Large\n", id="too long"),
    ],
)
async def test_every_request_gets_its_answer(port, line, status, ending):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(line + b"\r\n\r\n")
    answer = await reader.read()
    writer.close()
    assert answer.startswith(b"HTTP/1.1 %d " % status) and answer.endswith(ending)


async def test_a_taken_port_is_named(port):
    with pytest.raises(SupervisorError, match=f"127.0.0.1:{port}: address already in use"):
        await health.serve("127.0.0.1", port, {})
