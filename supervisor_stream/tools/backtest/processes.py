"""Sharing the partitions of a long read among processes, since Python judges on one core."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from supervisor_stream.kafka import silence_client_logs
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.tools.audit.log import Progress

T = TypeVar("T")
Work = Callable[[list[int], Progress | None], Awaitable[T]]

# Each process has a partition's state in memory, and scans the whole of an export.
_MOST_BY_DEFAULT = 8
_POLL_S = 0.2


async def share_out(work: Work[T], partitions: list[int], jobs: int | None, progress: Progress | None) -> list[T]:
    """What `work` gives for each share. It must survive pickling, and so must its result."""
    jobs = min(jobs or min(os.cpu_count() or 1, _MOST_BY_DEFAULT), len(partitions))
    if jobs == 1:
        return [await work(partitions, progress)]
    context, pipes = multiprocessing.get_context("spawn"), []
    with contextlib.ExitStack() as stack:
        for number in range(jobs):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_serve, args=(work, partitions[number::jobs], theirs))
            process.start()
            theirs.close()
            for undo in (ours.close, process.join, process.kill):
                stack.callback(undo)
            pipes.append(ours)
        return await _gather(pipes, progress)


async def _gather(pipes: list[Connection], progress: Progress | None) -> list[Any]:
    results: dict[Connection, Any] = {}
    done = dict.fromkeys(pipes, (0.0, 0))
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        await asyncio.sleep(0)  # Ctrl-C arrives as a cancellation
        for pipe in cast(list[Connection], wait(waiting, _POLL_S)):
            try:
                kind, content = pipe.recv()
            except EOFError:
                raise SupervisorError(
                    "One of the processes ended without an answer.", fix="if memory ran out, use fewer with --jobs"
                ) from None
            if kind == "error":
                raise SupervisorError(content[0], fix=content[1])
            (results if kind == "result" else done)[pipe] = content
        if progress:
            progress(sum(share for share, _ in done.values()) / len(pipes), sum(count for _, count in done.values()))
    return list(results.values())


def _serve(work: Work[Any], partitions: list[int], pipe: Connection) -> None:
    """A report of progress fails once the parent is gone, so this never outlives it for long."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    silence_client_logs()

    async def answer() -> tuple[str, Any]:
        try:
            return "result", await work(partitions, lambda share, count: pipe.send(("progress", (share, count))))
        except SupervisorError as error:
            return "error", (error.message, error.fix)

    with contextlib.suppress(BrokenPipeError):
        pipe.send(asyncio.run(answer()))
