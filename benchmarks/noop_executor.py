"""An executor that does nothing but name the grant it was given. Its settings come from the environment."""

import asyncio

from supervisor_stream import Executor, Grant


async def serve() -> None:
    executor = Executor()

    @executor.fallback
    async def nothing(grant: Grant) -> str:
        return grant.id

    async with executor:
        print("The executor is ready.", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
