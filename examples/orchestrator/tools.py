"""The executor: the only process that holds the search service's credentials."""

from supervisor_stream import Executor, Grant

executor = Executor()


@executor.action("search")
async def search(grant: Grant) -> list[str]:
    return [f"a page about {grant.args['query']}"]


if __name__ == "__main__":
    executor.run_blocking()
