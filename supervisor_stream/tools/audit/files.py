"""Writing a file whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from supervisor_stream.protocol.errors import SupervisorError


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output for None. If the block fails, an earlier file at `path` stays as it was."""
    try:
        if path is None or str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
        else:
            with _replacing(path.resolve()) as replacement:
                yield replacement
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SupervisorError(f"Cannot write {path or 'to standard output'}: {error.strerror}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
