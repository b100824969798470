"""`supervisor-stream run`, with traps patched into it. The product itself has no hooks for tests."""

import asyncio
import os
import random
import signal
import sys
from pathlib import Path
from typing import Any

from aiokafka.errors import MessageSizeTooLargeError

import supervisor_stream.processor.main  # noqa: F401 (loaded before the fork)
from supervisor_stream import cli
from supervisor_stream.core.context import Batch
from supervisor_stream.kafka.connection import MAX_OUTPUT_BYTES
from supervisor_stream.processor import partition, restore, writer
from supervisor_stream.processor.checkpoint import Checkpoint
from supervisor_stream.protocol import topics
from tests.soak.safeguards import REMOVALS
from tests.soak.traps import Sprung, Traps


def main(directory: Path, options: list[str], without: str | None) -> None:
    if without:
        REMOVALS[without]()
    TrappedWriter.traps = TrappedRestored.traps = Traps(directory)
    partition.Writer, partition.Restored = TrappedWriter, TrappedRestored
    sys.argv = ["supervisor-stream", "run", *options]
    cli.main()


def _signal_self(sprung: Sprung | None) -> None:
    if sprung and sprung.act in ("kill", "pause"):
        os.kill(os.getpid(), signal.SIGKILL if sprung.act == "kill" else signal.SIGSTOP)


class TrappedRestored(restore.Restored):
    traps: Traps

    def apply(self, records: Any, barrier: int) -> None:
        super().apply(records[: len(records) // 2], barrier)
        _signal_self(self.traps.spring("restoring", None))
        super().apply(records[len(records) // 2 :], barrier)


class TrappedWriter(writer.Writer):
    """A transaction's traps fire only if it carries a grant, so each puts money at stake."""

    traps: Traps
    _loaded = False
    _rejection: Sprung | None = None

    async def fence(self) -> None:
        _signal_self(self.traps.spring("before-fence", self.partition))
        await super().fence()
        _signal_self(self.traps.spring("after-fence", self.partition))

    async def barrier(self) -> int:
        offset = await super().barrier()
        _signal_self(self.traps.spring("after-barrier", self.partition))
        return offset

    async def write(self, batch: Batch, checkpoint: Checkpoint) -> None:
        self._loaded = any(output.topic == topics.APPROVED for output in batch.outputs)
        _signal_self(judged := self._spring("judged"))
        try:
            await super().write(batch, checkpoint)
            _signal_self(self._spring("committed"))
        finally:
            self._loaded = False
            if judged:
                judged.confirm()

    def pack(self, outputs: Any) -> list[writer.RecordBatch]:
        outputs = list(outputs)
        self._rejection = self._spring("packing")
        if self._rejection:
            # The act names a topic. Its last record is made too large, so that the broker itself refuses it.
            last = next(output for output in reversed(outputs) if output.topic == self._rejection.act)
            last.headers = [*last.headers, ("padding", bytes(MAX_OUTPUT_BYTES))]
        return super().pack(outputs)

    async def send(self, batches: list[writer.RecordBatch]) -> list[asyncio.Future[Any]]:
        if sprung := self._spring("half-sent"):
            return await self._send_in_halves(batches, sprung)
        sends = await super().send(batches)
        if rejection := self._rejection:

            def confirm_if_rejected(send: asyncio.Future[Any]) -> None:
                if not send.cancelled() and isinstance(send.exception(), MessageSizeTooLargeError):
                    rejection.confirm()

            for send in sends:
                send.add_done_callback(confirm_if_rejected)
        return sends

    async def commit(self) -> None:
        _signal_self(self._spring("sent"))
        if sprung := self._spring("committing"):
            # Somewhere between the request leaving and its answer being read.
            delay_s = random.uniform(0.0005, 0.003)
            committing = asyncio.ensure_future(super().commit())
            await asyncio.wait([committing], timeout=delay_s)
            _signal_self(sprung)
            await committing
        else:
            await super().commit()

    async def _send_in_halves(self, batches: list[writer.RecordBatch], sprung: Sprung) -> list[asyncio.Future[Any]]:
        """The changelog comes last, so the first half has verdicts and none of their charges."""
        half = len(batches) // 2
        sends = await super().send(batches[:half])
        try:
            await asyncio.wait(sends)
        finally:
            _signal_self(sprung)
        if sprung.act == "hold":
            sprung.confirm()
            while sprung.file.exists():  # the transaction's own deadline bounds this
                await asyncio.sleep(0.02)
            raise TimeoutError("the second half was never sent")
        return sends + await super().send(batches[half:])

    def _spring(self, point: str) -> Sprung | None:
        return self.traps.spring(point, self.partition) if self._loaded else None
