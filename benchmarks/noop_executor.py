"""An executor that does nothing but name its grant, padded to `result_bytes`. It runs on any commit's SDK."""

import asyncio

from supervisor_stream import Executor, Grant


async def serve() -> None:
    executor = Executor()

    @executor.fallback
    async def nothing(grant: Grant) -> str:
        return grant.id.ljust(grant.args.get("result_bytes", 0))

    async with executor:
        print("The executor is ready.", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
