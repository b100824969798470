"""An HTTP service that does nothing but name the grant it was sent. Its argument is its port."""

import sys

from aiohttp import web


async def nothing(request: web.Request) -> web.Response:
    await request.read()
    return web.json_response(request.headers["Supervisor-Id"])


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/{action}", nothing)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=lambda _: print("serving", flush=True))
