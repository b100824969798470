"""An orchestrator: branches work in parallel, each under its own limit and all under the run's."""

import asyncio
import uuid

from supervisor_stream import Worker


async def research(worker: Worker, run: str, topic: str) -> list[str]:
    """Stands in for a sub-agent that would search for ever."""
    pages: list[str] = []
    while (reply := await worker.call("search", {"query": f"{topic} {len(pages)}"}, run=run, branch=topic)).ok:
        pages += reply.result
    print(f"{topic}: {len(pages)} searches, then {reply.state}. {reply.reason}")
    return pages


async def main() -> None:
    run = str(uuid.uuid4())
    async with Worker(agent="researcher") as worker:
        found = await asyncio.gather(*(research(worker, run, topic) for topic in ("prices", "rivals", "laws")))
    print(f"The run made {sum(map(len, found))} searches in all.")


if __name__ == "__main__":
    asyncio.run(main())
